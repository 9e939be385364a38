"""RMSNorm by torch_npu's call, and LayerNorm by torch's, which is one kernel on an NPU."""

from typing import Any

import torch
from torch import Tensor

from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import missing_from_torch_npu, torch_npu


def _declines(*_: Any) -> tuple[str, ...]:
    return missing_from_torch_npu("npu_rms_norm")


@backend.kernel("rms_norm", needs=torch_npu, declines=_declines, limits=[NO_EMPTY_TENSOR])
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    x = x if x.dtype == dtype else x.float()  # The vendor's result has x's dtype.
    gamma = gamma if gamma.dtype == x.dtype else gamma.float()
    y: Tensor = torch_npu[""].npu_rms_norm(x, gamma, eps)[0]
    return y.to(dtype)


@backend.kernel("layer_norm", needs=torch_npu, limits=[NO_EMPTY_TENSOR])
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    if not x.dtype == gamma.dtype == bias.dtype == dtype:
        x, gamma, bias = x.float(), gamma.float(), bias.float()
    return torch.nn.functional.layer_norm(x, gamma.shape, gamma, bias, eps).to(dtype)
