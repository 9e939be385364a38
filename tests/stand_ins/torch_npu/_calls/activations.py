"""Activations."""

import torch.nn.functional as F

from .define import define
from .dtypes import FLOATS
from .kernel import require


def _widened(input):
    require(input.dtype in FLOATS, f"the input is {input.dtype}")
    require(input.dim() <= 8, f"the input has {input.dim()} axes")
    return input.float()


def _halves(input, dim):
    require(input.dim() > 0 and input.size(dim) % 2 == 0, f"cannot halve {input.shape} at {dim}")
    return _widened(input).tensor_split(2, dim)


@define("(Tensor input, *, str approximate='none') -> Tensor", differentiable=1)
def npu_gelu(input, *, approximate="none"):
    require(approximate in ("none", "tanh"), f"approximate is {approximate!r}")
    return F.gelu(_widened(input), approximate=approximate).to(input.dtype)


@define(
    "(Tensor input, int dim=-1, int approximate=1, bool activate_left=False) -> (Tensor, Tensor)",
    differentiable=1,
)
def npu_geglu(input, dim=-1, approximate=1, activate_left=False):
    require(approximate in (0, 1), f"approximate is {approximate}")
    left, right = _halves(input, dim)
    gate, other = (left, right) if activate_left else (right, left)
    gate = F.gelu(gate, approximate="tanh" if approximate else "none")
    return (gate * other).to(input.dtype), gate.to(input.dtype)


@define("(Tensor input) -> Tensor", differentiable=1)
def npu_fast_gelu(input):
    x = _widened(input)
    return (x * (1.702 * x).sigmoid()).to(input.dtype)


@define("(Tensor input, int dim=-1) -> Tensor", differentiable=1)
def npu_swiglu(input, dim=-1):
    require(input.is_contiguous(), "the input must be contiguous")
    require(input.numel() > 0, "the input is empty")
    left, right = _halves(input, dim)
    return (F.silu(left) * right).to(input.dtype)
