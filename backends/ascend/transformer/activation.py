"""Activations and their gated forms, by torch_npu's fused calls where it has them."""

import torch
from torch import Tensor

from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import missing_from_torch_npu, torch_npu

# `npu_fast_gelu` is x sigmoid(1.702 x), despite its name.
_CALLS = {
    ("gelu", False): "npu_gelu",
    ("gelu", True): "npu_geglu",
    ("qgelu", False): "npu_fast_gelu",
    ("qgelu", True): "npu_fast_gelu",
    ("silu", True): "npu_swiglu",
}


def _declines(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> tuple[str, ...]:
    return missing_from_torch_npu(_CALLS[function, gated]) if (function, gated) in _CALLS else ()


@backend.kernel("activation", needs=torch_npu, declines=_declines, limits=[NO_EMPTY_TENSOR])
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    # A square can overflow float16 before the gate brings it back.
    if x.dtype != dtype or (gated and function == "srelu" and dtype == torch.float16):
        x = x.float()
    y: Tensor
    if not gated:
        y = _ungated(x, function)
    elif function == "gelu":  # The tanh form, on the first half. By default it takes the second.
        y = torch_npu[""].npu_geglu(x, -1, 1, True)[0]
    elif function == "silu":
        y = torch_npu[""].npu_swiglu(x.contiguous(), -1)
    else:
        a, b = x.chunk(2, 1)
        y = _ungated(a, function) * b
    return y.to(dtype)


def _ungated(x: Tensor, function: str) -> Tensor:
    y: Tensor
    if function == "gelu":
        y = torch_npu[""].npu_gelu(x, approximate="tanh")
    elif function == "qgelu":
        y = torch_npu[""].npu_fast_gelu(x)
    elif function == "srelu":
        y = x.relu().square()
    else:
        y = getattr(torch.nn.functional, function)(x)
    return y
