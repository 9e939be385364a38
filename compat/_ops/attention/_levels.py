"""Checks the tables that say where each level of a feature map lies among a tensor's rows."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import defers, flag_invalid
from compat._base.errors import BadValueError
from compat._base.exporting import is_exporting_to_onnx
from compat._base.fault_messages import BAD_CAMERA_LEVELS, BAD_KERNEL_LEVELS, BAD_LEVELS
from compat._base.torch_private import write_count
from compat.dispatch import Op

MAX_LENGTH = 2**31 - 2
MAX_SIDE = 2**24


class _Rules(NamedTuple):
    """What an op asks of its tables, and what its errors call them."""

    fault: str
    value: str = "value"
    shapes: str = "spatial_shapes"
    starts: str = "level_start_index"
    least_side: int = 0


_RULES = {
    "deformable_aggregation": _Rules(
        BAD_CAMERA_LEVELS, "mc_ms_feat", "spatial_shape", "scale_start_index"
    ),
    "deformable_attention": _Rules(BAD_LEVELS),
    # A sample moves to the nearest pixel, so there must be one.
    "geometric_kernel_attention": _Rules(BAD_KERNEL_LEVELS, least_side=1),
}


def dispatch_on_levels(
    op: Op[Tensor],
    value: Tensor,
    shapes: Tensor,
    starts: Tensor | None,
    locations: Tensor,
    weights: Tensor,
    fills: bool = False,
) -> Tensor:
    """Run an op that samples levels, on tables that keep it within the second axis of `value`.

    `shapes` is `[..., 2]` and `starts` is `[...]`. With one axis, `None` means one after another.
    With `fills`, the levels' sizes must add up to the length of that axis.
    """
    length = value.shape[1]
    if is_exporting_to_onnx():
        starts = _one_after_another(shapes) if starts is None else starts
        return op.dispatch(value, shapes, starts, locations, weights)
    # Bad tables are replaced by a level of a single row, which must be a legal one. An empty
    # call runs no kernel that could check them.
    if defers(value) and value.numel() > 0 and weights.numel() > 0 and length <= MAX_SIDE:
        starts = _one_after_another(shapes) if starts is None else starts
        if fills:  # Whatever checks the starts then finds the fault.
            starts = starts.masked_fill(shapes.prod(1).sum() != length, -1)
        guard = partial(_guard_levels, op.name)
        return op.dispatch(value, shapes, starts, locations, weights, guard=guard)
    if value.device.type == "cpu" or torch.compiler.is_compiling():
        starts = _checked_starts(shapes, starts, length, op.name, fills)
    else:
        starts = _remembered_starts(shapes, starts, length, op.name, fills)
    return op.dispatch(value, shapes, starts, locations, weights)


def _one_after_another(shapes: Tensor) -> Tensor:
    sizes = shapes[:, 0].long() * shapes[:, 1]
    return sizes.cumsum(0) - sizes


def _guard_levels(
    op: str,
    run: Callable[..., Tensor],
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """Run on harmless tables in place of bad ones, and then make the whole result NaN."""
    length, rules = value.shape[1], _RULES[op]
    sides = shapes.clamp(rules.least_side, MAX_SIDE)
    sizes = sides[..., 0].long() * sides[..., 1]
    fits = ((sides == shapes).all(-1) & (starts >= 0) & (starts <= length - sizes)).all()
    bad = flag_invalid(fits, rules.fault)
    one_row = shapes.new_full(shapes.shape, rules.least_side)
    one_row.view(-1)[0].fill_(1)
    one_row.view(-1)[1].fill_(length)
    shapes, starts = torch.where(bad, one_row, shapes), torch.where(bad, 0, starts)
    output = run(value, shapes, starts.to(shapes.dtype), locations, weights)
    return torch.where(bad, torch.nan, output)


_last_checked: dict[str, tuple[Tensor, Tensor | None, tuple[int, ...], Tensor]] = {}


def _remembered_starts(
    shapes: Tensor, starts: Tensor | None, length: int, op: str, fills: bool
) -> Tensor:
    """Return `_checked_starts`, without a wait if the op's last call had the same tables.

    A model gives all its layers the same tables, so only the first layer waits for the device.
    """
    tables = [shapes] if starts is None else [shapes, starts]
    if torch.is_inference_mode_enabled() or any(table.is_inference() for table in tables):
        return _checked_starts(shapes, starts, length, op, fills)
    state = (length, fills, *[write_count(table) for table in tables])
    if op in _last_checked:
        known_shapes, known_starts, known_state, checked = _last_checked[op]
        if known_shapes is shapes and known_starts is starts and known_state == state:
            return checked
    checked = _checked_starts(shapes, starts, length, op, fills)
    _last_checked[op] = shapes, starts, state, checked
    return checked


@library_op("checked_level_starts", fake=lambda shapes: shapes.new_empty(shapes.shape[:-1]))
def _checked_starts(
    shapes: Tensor, starts: Tensor | None, length: int, op: str, fills: bool
) -> Tensor:
    """Return each level's start, once the tables are known to fit a value of this `length`.

    It reads values, so it is a `torch.library` op: compiled and exported programs check their
    tables too.
    """
    rules, levels = _RULES[op], shapes.flatten(0, -2).tolist()
    sizes = [height * width for height, width in levels]
    if length > MAX_LENGTH:
        raise ValueError(f"{rules.value} has a length of {length}, and the limit is {MAX_LENGTH}")
    if not all(rules.least_side <= side <= MAX_SIDE for level in levels for side in level):
        raise ValueError(
            f"{rules.shapes} {shapes.tolist()} must hold sizes from {rules.least_side} to "
            f"{MAX_SIDE}"
        )
    if fills and sum(sizes) != length:
        raise BadValueError(
            f"{rules.shapes} {levels} adds up to {sum(sizes)}, but {rules.value} has a length of "
            f"{length}"
        )
    if starts is None:
        return shapes.new_tensor([0, *itertools.accumulate(sizes)][:-1])
    places = itertools.product(*map(range, starts.shape))
    for place, start, size in zip(places, starts.flatten().tolist(), sizes, strict=True):
        if not 0 <= start <= length - size:
            raise ValueError(
                f"{rules.starts}{list(place)} is {start}, which puts that level's {size} rows of "
                f"{rules.shapes} outside {rules.value}'s length of {length}"
            )
    return starts.to(shapes.dtype, copy=True, memory_format=torch.contiguous_format)
