"""A weight's gradient in one call of cuBLAS, which adds 16-bit products to a float32 matrix."""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.attention import flash
from compat.backends.aten import backend


def _declines(*_: object) -> tuple[str, ...]:
    return () if torch.__version__ >= "2.8" else ("it needs torch 2.8",)


@backend.kernel(
    "weight_gradient",
    dtypes=[torch.float16, torch.bfloat16],
    declines=_declines,
    limits=[Limit("Ampere or later", lambda x: flash.runs_on(x.device))],
    note="torch 2.8",
)
def weight_gradient(
    grad: Tensor, x: Tensor, total: Tensor, overwrite: bool, in_place: bool
) -> Tensor:
    result = total if in_place else total.clone()
    beta = 0 if overwrite else 1
    torch.addmm(result, grad.T, x, torch.float32, beta=beta, out=result)
    return result
