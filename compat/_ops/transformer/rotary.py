"""Rotary position embedding, and the positions of packed or split sequences."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat._ops._checks.tensors import check_broadcasts, check_floating, check_same_device
from compat.dispatch import Draw, Form, Op


def _sample(
    shape: tuple[int, ...], table: tuple[int, ...], interleaved: bool, strided: bool = False
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        if not strided:
            return draw.normal(*shape), draw.normal(*table), draw.normal(*table), interleaved
        # Heads before tokens, as attention has them, and float32 tables of which one learns.
        x = draw.normal(shape[0], shape[2], shape[1], shape[3]).transpose(1, 2)
        wide = working_dtype(draw.dtype)
        cos, sin = (draw.floats(draw.raw_normal(*table), wide, grad) for grad in (False, True))
        return x, cos, sin, interleaved

    return make


_SAMPLES = {
    "half": _sample((2, 5, 3, 64), (1, 5, 1, 64), False),
    "interleaved": _sample((5, 2, 3, 38), (5, 2, 1, 38), True),
    "heads_first": _sample((2, 3, 5, 42), (2, 1, 5, 42), False, strided=True),
    "every_axis": _sample((2, 3, 2, 6), (2, 3, 2, 6), True),
    "many_heads": _sample((1, 70, 16, 32), (1, 1, 1, 32), False),
    "empty": _sample((0, 3, 2, 8), (1, 3, 1, 8), False),
    "partial": _sample((2, 3, 5, 37), (1, 1, 5, 18), True, strided=True),
}


def _heads(x: Tensor, cos: Tensor, *_: Any) -> tuple[int, ...]:
    """Return the sizes of the inner axes that the tables do not vary over, which hold heads."""
    return tuple(x.shape[axis] for axis in (1, 2) if cos.shape[axis] == 1)


_rotary = Op[Tensor](
    "rotary",
    Form(
        "x[first second third Depth] cos[first second third Width] "
        "sin[first second third Width] -> [first second third Depth]",
        cut="first second third",
        other_sizes=_heads,
    ),
)


@_rotary.define(_SAMPLES, variant=lambda interleaved: "interleaved" if interleaved else "half")
def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Return `x * cos + R(x) * sin`, where R turns each pair of channels (a, b) into (-b, a).

    Args:
        x: `[..., channels]`, with 1 to 4 axes. Channels past the tables' width pass through.
        cos: `[..., width]` with an even width, whose other axes broadcast to `x`'s.
        sin: A table of the same shape.
        interleaved: Whether a pair's channels are neighbours, or else `width / 2` apart.

    Returns:
        A contiguous tensor of `x`'s shape and dtype.
    """
    for name, tensor in (("x", x), ("cos", cos), ("sin", sin)):
        check_floating(name, tensor)
    if cos.shape != sin.shape:
        raise ValueError(f"cos has shape {list(cos.shape)}, but sin has {list(sin.shape)}")
    if not (1 <= x.dim() <= 4 and cos.dim() >= 1):
        raise ValueError(f"x and cos must have 1 to 4 axes, not {x.dim()} and {cos.dim()}")
    width = cos.shape[-1]
    if width % 2 or width > x.shape[-1]:
        raise ValueError(
            f"the rotary axis must be even and at most x's {x.shape[-1]} channels, not {width}"
        )
    check_broadcasts("cos", cos, (*x.shape[:-1], width))
    check_same_device(x=x, cos=cos, sin=sin)
    y = _rotary.dispatch(
        _with_four_axes(x), _with_four_axes(cos), _with_four_axes(sin), interleaved
    )
    return y if x.dim() == 4 else y.view(x.shape)


def _with_four_axes(tensor: Tensor) -> Tensor:
    missing = 4 - tensor.dim()
    return tensor[(None,) * missing] if missing else tensor


def rotate_by_angles(x: Tensor, angles: Tensor, interleaved: bool) -> Tensor:
    """Run `rotary` with the cosines and sines of `angles`, which are in radians."""
    wide = angles.to(working_dtype(x.dtype))
    return rotary(x, wide.cos(), wide.sin(), interleaved)


def pair_up(angles: Tensor, interleaved: bool) -> Tensor:
    """Repeat each pair's one value at both of its places on the last axis."""
    return torch.stack([angles, angles], -1 if interleaved else -2).flatten(-2)


def inverse_frequencies(width: int, base: float) -> Tensor:
    """Return each pair's angle for one position, as float32 `[width / 2]` on the CPU."""
    return 1 / base ** (torch.arange(0, width, 2, dtype=torch.float32, device="cpu") / width)


def angle_table(frequencies: Tensor, length: int, offset: int, stretch: float) -> Tensor:
    """Return the float32 angles `[length, pairs]` of positions from `offset`, over `stretch`."""
    positions = torch.arange(length, dtype=torch.float32, device=frequencies.device) + offset
    return (positions * (1 / stretch))[:, None] * frequencies.float()
