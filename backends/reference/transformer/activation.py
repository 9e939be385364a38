"""The activations, plain and gated."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.recompute import recomputed_in_16_bits
from compat.backends.reference import backend


def _gelu(x: Tensor) -> Tensor:
    """Return GELU in its tanh form. An NPU's `F.gelu` ignores which form is asked for."""
    bounded = x.clamp(-30, 30)  # Past this the sigmoid is flat, and the cube could overflow.
    logit = math.sqrt(8 / math.pi) * (bounded + 0.044715 * bounded**3)
    if x.dtype == torch.float64:
        # Other kernels are judged by this result, and `sigmoid`'s derivative loses digits near 1.
        return x * torch.nn.functional.logsigmoid(logit).exp()
    return x * torch.sigmoid(logit)


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": _gelu,
    "qgelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": torch.nn.functional.silu,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "srelu": lambda x: torch.relu(x).square(),
}


@backend.kernel("activation")
@recomputed_in_16_bits
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    """Return `function(x)`, or if `gated` `function(a) * b` for the halves of each row.

    Args:
        x: `[rows, size]`, where `size` is even if `gated`.
        function: "gelu" in its tanh form, "qgelu" for `x * sigmoid(1.702 * x)`, "silu", "sigmoid",
            "relu", or "srelu" for the square of ReLU.
        gated: Whether each row is `a` followed by `b`.
        dtype: The dtype of the result, which is `[rows, size]`, or `[rows, size / 2]` if `gated`.
    """
    if not gated:
        return _FUNCTIONS[function](widen(x)).to(dtype)
    a, b = widen(x).tensor_split(2, 1)
    return (_FUNCTIONS[function](a) * b).to(dtype)
