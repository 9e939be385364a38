from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends.ascend import backend
from compat.backends.ascend._libraries import lacking, torch_npu, unfit


def _declines(*args: Any) -> Iterator[str]:
    yield from unfit(*args)
    yield from lacking("npu_rms_norm")


@backend.kernel("rms_norm", declines=_declines, needs=torch_npu)
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    x = x if x.dtype == dtype else x.float()  # The vendor's result has x's dtype.
    gamma = gamma if gamma.dtype == x.dtype else gamma.float()
    y: Tensor = torch_npu[""].npu_rms_norm(x, gamma, eps)[0]
    return y.to(dtype)


@backend.kernel("layer_norm", declines=unfit, needs=torch_npu)
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    if not x.dtype == gamma.dtype == bias.dtype == dtype:
        x, gamma, bias = x.float(), gamma.float(), bias.float()
    return torch.nn.functional.layer_norm(x, gamma.shape, gamma, bias, eps).to(dtype)
