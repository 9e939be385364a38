"""The input checks and sample inputs of stacked clouds, whose samples lie one after another."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.exporting import is_exporting_to_onnx
from compat._base.fault_messages import BAD_COUNTS
from compat._ops._checks.limits import MAX_COUNT, check_pairs
from compat._ops._checks.points import checked_counts
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.points._clouds import draw_clouds
from compat.backends.onnx._steps import runs
from compat.dispatch import Draw, Op

_Result = TypeVar("_Result")


def draw_stacks(
    sizes: list[int], centre_sizes: list[int], draw: Draw, axes: int = 3
) -> tuple[Tensor, ...]:
    """Draw stacked points and centres, and the two counts that say whose they are."""
    xyz, centres = draw_clouds(sum(sizes), sum(centre_sizes), draw, axes)
    counts = torch.tensor([sizes, centre_sizes], dtype=torch.int32, device=draw.device)
    return xyz[0], centres[0], *counts


def check_stack(name: str, xyz: Tensor, axes: int | str = "axes") -> None:
    """Check points `[points, axes]` that have an axis, and that int32 can number."""
    check_floats(name, xyz, "points", axes)
    if xyz.shape[1] == 0:
        raise ValueError(f"{name} must have at least one coordinate for each point")
    if not torch.compiler.is_compiling() and xyz.shape[0] > MAX_COUNT:
        raise ValueError(f"{name} has {xyz.shape[0]:,} points, and the limit is {MAX_COUNT:,}")


def check_stacks(axes: int | str, **stacks: Tensor) -> None:
    """Check stacks of points that have the same axes and device."""
    for name, stack in stacks.items():
        check_stack(name, stack, axes)
        axes = stack.shape[1]
    check_same_device(**stacks)


def host_counts(sizes: list[int]) -> Tensor:
    """Return counts that a kernel can read without waiting for its device."""
    return torch.tensor(sizes, dtype=torch.int64, device="cpu")


def own_samples(point_counts: Tensor, own_counts: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Return the first point and the number of points of each row's sample, both `[rows, 1]`.

    `own_counts` says how many of the rows each sample has. Nothing waits, and bad counts are safe.
    """
    sizes = pad(point_counts, (0, 1))
    if is_exporting_to_onnx():
        samples = runs(own_counts, rows)[0][:, None]
    else:
        places = torch.arange(rows, device=own_counts.device)
        samples = torch.searchsorted(own_counts.cumsum(0), places, right=True)[:, None]
    return (sizes.cumsum(0) - sizes)[samples], sizes[samples]


def flag_counts(counts: Tensor, points: int, rows: int) -> Tensor:
    """Flag `[2, batch]` counts that do not add up to `points` and `rows`. A later call raises."""
    ends = counts.cumsum(1)
    adds_up = ((counts >= 0) & (ends >= 0)).all() & (ends[0, -1] == points)
    return flag_invalid(adds_up & (ends[1, -1] == rows), BAD_COUNTS)


def search_stacks(
    op: Op[_Result],
    names: tuple[str, str],
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    *settings: Any,
) -> _Result:
    """Check the two counts, which errors call by `names`, and dispatch a search.

    They are read here and passed on from the host, unless a GPU's kernel checks them itself.
    """
    check_integer(names[0], point_counts)
    check_shape(names[0], point_counts, "batch")
    check_integer(names[1], centre_counts)
    check_shape(names[1], centre_counts, point_counts.shape[0])
    if not is_exporting_to_onnx():
        check_pairs("the search", xyz.shape[0], centres.shape[0] // max(point_counts.shape[0], 1))
    clouds = xyz.detach(), centres.detach()

    def with_counts_read(dispatch: Callable[..., _Result], *_: Any) -> _Result:
        sizes = checked_counts(names[0], point_counts, xyz.shape[0], "batch")
        centre_sizes = checked_counts(names[1], centre_counts, centres.shape[0], "batch")
        return dispatch(*clouds, sizes, centre_sizes, *settings)

    if defers(xyz) and xyz.device == point_counts.device == centre_counts.device:
        return op.dispatch(*clouds, point_counts, centre_counts, *settings, guard=with_counts_read)
    return with_counts_read(op.dispatch)
