"""Rotary embedding."""

import torch

from .define import define
from .dtypes import FLOATS
from .kernel import require

_LAYOUTS = {4: ("BNS", "BSN", "SBN"), 3: ("SN",)}
_TABLE_AXES = {"half": ("S", "SB", "SBN"), "interleave": ("S",)}


def _readings(input, table, mode):
    """(B, N) under each layout that the table fits: the call is not told which one is meant."""
    for layout in _LAYOUTS[input.dim()]:
        sizes = dict(zip(layout, input.shape, strict=False))
        for axes in _TABLE_AXES[mode]:
            if list(table.shape[:-1]) == [sizes[axis] if axis in axes else 1 for axis in layout]:
                yield sizes.get("B", 1), sizes["N"]


def _check_backward(wanted, input, r1, r2, rotary_mode="half", rotate=None):
    require(rotate is None, "rotate has no backward")
    if wanted[1] or wanted[2]:
        fits = any(b * n <= 1024 for b, n in _readings(input, r1, rotary_mode))
        require(fits, f"a table's gradient needs B * N <= 1024, and the input is {input.shape}")


@define(
    "(Tensor input, Tensor r1, Tensor r2, str rotary_mode='half', Tensor? rotate=None) -> Tensor",
    differentiable=3,
    check_backward=_check_backward,
)
def npu_rotary_mul(input, r1, r2, rotary_mode="half", rotate=None):
    require(rotary_mode in _TABLE_AXES, f"rotary_mode {rotary_mode!r}")
    require(all(each.dtype in FLOATS for each in (input, r1, r2)), "rotary takes floats")
    require(input.dim() in _LAYOUTS and r1.dim() == input.dim(), "all three need 3 or 4 axes")
    require(r1.shape == r2.shape, "the tables must have one shape")
    require(input.numel() > 0, "the input is empty")
    width = input.shape[-1]
    require(width % 2 == 0 and width < 896, f"D must be even and under 896, not {width}")
    require(r1.shape[-1] == width, "the tables must be as wide as the input")
    readings = list(_readings(input, r1, rotary_mode))
    require(readings, f"{rotary_mode} cannot broadcast {r1.shape} over {input.shape}")
    fits = any((max(b, n) if rotary_mode == "half" else b * n) < 1000 for b, n in readings)
    require(fits, f"B and N are too large in {input.shape}")

    # The tables silently lose what the input's dtype cannot hold.
    x, cos, sin = (each.to(input.dtype).float() for each in (input, r1, r2))
    if rotate is not None:
        turned = x @ rotate.float()
    elif rotary_mode == "half":
        turned = torch.cat([-x[..., width // 2 :], x[..., : width // 2]], -1)
    else:
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return (x * cos + turned * sin).to(input.dtype)
