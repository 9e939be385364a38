"""Groups the rows of stacked samples' features `[points, channels]`, and sends gradients back.

In a group, a row of -1 stands for zeros.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.deferred_checks import defers
from compat._base.exporting import is_exporting_to_onnx
from compat._base.padding import pad
from compat._ops._checks.limits import check_values
from compat._ops._checks.points import check_indices, checked_counts
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.points._indices import check_unless_deferred, clamp_indices
from compat._ops.points._stacks import flag_counts, own_samples
from compat.backends._shared.points.pairs import chunks, widen_both
from compat.backends._shared.scatter.row_sums import weighted_row_sums
from compat.dispatch import Draw, Form, Op

_POINTS = 11
# The groups, channels and members of a group.
_SHAPES = {"groups": (7, 5, 4), "wide": (5, 37, 19), "empty": (0, 3, 2)}


def _group_sample(groups: int, channels: int, size: int, draw: Draw) -> tuple[Any, ...]:
    return draw.normal(channels, _POINTS).t(), draw.integers(_POINTS + 1, groups, size).int() - 1


def _ungroup_sample(groups: int, channels: int, size: int, draw: Draw) -> tuple[Any, ...]:
    rows = draw.integers(_POINTS + 1, groups, size) - 1
    return draw.normal(groups, channels, size), rows, _POINTS


_group = Op[Tensor](
    "group_rows",
    Form(
        "features[points Channels] rows[groups Size] -> [groups Channels Size]",
        cut="groups Channels",
    ),
)
_ungroup = Op[Tensor](
    "ungroup_rows",
    Form(
        "grouped[groups Channels Size] rows[groups Size] -> [points Channels]",
        cut="Channels",
        counts="points",
    ),
)


@_group.define({name: partial(_group_sample, *shape) for name, shape in _SHAPES.items()})
def group_rows(features: Tensor, rows: Tensor) -> Tensor:
    """Return the features at `rows`, `[groups, size]`, as `[groups, channels, size]`."""
    check_floats("features", features, "points", "channels")
    check_shape("rows", rows, "groups", "size")
    check_same_device(features=features, rows=rows)
    check_values("the gathered features", features.shape[1], *rows.shape)
    if not check_unless_deferred("rows", rows, features, features.shape[0], least=-1):
        _, strays = clamp_indices(_group.name, rows, features.shape[0], least=-1)
        rows = rows.masked_fill(strays, features.shape[0])
        features = pad(features, (0, 0, 0, 1), value=torch.nan)
    return _group.dispatch(features, rows)


def group_rows_in_parts(features: Tensor, rows: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield runs of the groups with their `group_rows`, for a caller that has room for the whole.

    That is often a model's largest tensor, and a copy would take longer to allocate than to fill.
    """
    table = features.contiguous()
    for part in chunks(len(rows), features.shape[1] * rows.shape[1], rows.device):
        yield part, group_rows(table, rows[part])


@_ungroup.define({name: partial(_ungroup_sample, *shape) for name, shape in _SHAPES.items()})
def ungroup_rows(grouped: Tensor, rows: Tensor, points: int) -> Tensor:
    """Add `[groups, channels, size]` to its `rows` of `[points, channels]`, from zeros.

    This is the gradient of `group_rows`.
    """
    check_floats("grouped", grouped, "groups", "channels", "size")
    check_shape("rows", rows, grouped.shape[0], grouped.shape[2])
    check_same_device(grouped=grouped, rows=rows)
    points = whole_number("points", points, 0)
    check_values("the points' features", points, grouped.shape[1])
    if points == 0:
        check_indices("rows", rows, points, least=-1)
    elif not check_unless_deferred("rows", rows, grouped, points, least=-1):
        rows, strays = clamp_indices(_ungroup.name, rows, points, least=-1)
        return _ungroup.dispatch(grouped, rows, points).masked_fill(strays.any(), torch.nan)
    return _ungroup.dispatch(grouped, rows, points)


def interpolate_rows(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """Return sums of three rows each, `[targets, channels]`, by `idx` and `weight`, `[targets, 3]`.

    Whole rows are read at once, where `three_interpolate` would go channel by channel.
    """
    check_shape("idx", idx, "targets", 3)
    check_floats("weight", weight, *idx.shape)
    check_same_device(features=features, idx=idx, weight=weight)
    strays = None
    if not check_unless_deferred("idx", idx, features, features.shape[0]):
        idx, strays = clamp_indices("three_interpolate", idx, features.shape[0])
    table, shares = widen_both(features, weight)
    targets = torch.arange(idx.shape[0], device=idx.device)
    sums = weighted_row_sums(table, idx.long(), shares, targets, idx.shape[0]).to(features.dtype)
    return sums if strays is None else sums.masked_fill(strays.any(1, keepdim=True), torch.nan)


def rows_in_stack(
    idx: Tensor, idx_batch_cnt: Tensor, features_batch_cnt: Tensor, points: int
) -> Tensor:
    """Turn indices `[groups, size]` that count from their samples' starts into rows of the stack.

    Callers point an empty ball at point 0, so in a sample without points that becomes -1. A GPU is
    not waited for: there a fault gives a row beyond the stack, which the grouping then finds.
    """
    check_integer("idx", idx)
    if defers(idx) and idx.numel() > 0 and idx_batch_cnt.numel() > 0:
        return _rows_without_a_wait(idx, idx_batch_cnt, features_batch_cnt, points)
    groups = checked_counts("idx_batch_cnt", idx_batch_cnt, idx.shape[0], "batch")
    sizes = checked_counts("features_batch_cnt", features_batch_cnt, points, groups.shape[0])
    start, size = own_samples(sizes.to(idx), groups.to(idx), idx.shape[0])
    strays = (idx < 0) | (idx >= size.clamp(min=1))
    if not is_exporting_to_onnx() and strays.any():
        size = size.expand_as(idx)[strays][0]
        raise ValueError(
            f"idx holds {int(idx[strays][0])}, outside its sample's {int(size)} points"
        )
    return idx + torch.where(size > 0, start, -1).to(idx.dtype)


def _rows_without_a_wait(idx: Tensor, groups: Tensor, sizes: Tensor, points: int) -> Tensor:
    for name, given in {"idx_batch_cnt": groups, "features_batch_cnt": sizes}.items():
        check_integer(name, given)
        check_shape(name, given, groups.numel())
    counts = torch.stack([sizes.to(idx.device), groups.to(idx.device)])
    start, size = own_samples(counts[0], counts[1], idx.shape[0])
    strays = (idx < 0) | (idx >= size.clamp(min=1)) | flag_counts(counts, points, idx.shape[0])
    return torch.where(strays, points, idx + torch.where(size > 0, start, -1))
