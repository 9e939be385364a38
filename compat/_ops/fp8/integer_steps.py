"""Rounds floats to the steps of an integer format, and leaves them floats."""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floating, check_same_device


def round_to_steps(
    x: Tensor, amax: Tensor, axis: int | None, bits: int, unsigned: bool, narrow: bool
) -> Tensor:
    """Return `x` rounded to whole steps, of which the format's largest integer reaches `amax`.

    `amax` has one value, or one for each place along `axis`, and where it is 0 so is the result.
    `unsigned` gives the largest integer the sign's bit too. The least is its negative, or one below
    that unless `narrow`. Halves round to even, and no gradient flows.
    """
    check_floating("inputs", x)
    check_floating("amax", amax)
    check_same_device(inputs=x, amax=amax)
    largest = 2 ** (whole_number("num_bits", bits, 2 - bool(unsigned), 32) - 1 + bool(unsigned)) - 1
    shape = [1] * x.dim()
    if axis is not None:
        axis = whole_number("axis", axis, -x.dim(), x.dim() - 1)
        shape[axis] = x.shape[axis]
    if amax.numel() != (wanted := 1 if axis is None else shape[axis]):
        raise ValueError(f"amax must have {wanted} values, not {amax.numel()}")
    values = widen(x.detach())
    reach = amax.detach().to(values.dtype).reshape(shape)
    scale = torch.full_like(reach, largest) / reach
    steps = (values * scale).round().clamp(-largest - (not narrow), largest)
    return (steps / scale).masked_fill(reach == 0, 0).to(x.dtype)
