"""Furthest-point sampling. Indices are int32, and of equally far points the lower index wins."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.exporting import is_exporting_to_onnx, is_followed
from compat._ops._checks.limits import MAX_FURTHEST_POINTS, check_pairs
from compat._ops._checks.points import checked_counts
from compat._ops._checks.settings import whole_number, whole_size
from compat._ops._checks.tensors import check_floats, check_integer, check_shape
from compat._ops.points._close_calls import is_close_furthest_call, is_close_stacked_furthest_call
from compat._ops.points._clouds import check_clouds, draw_clouds
from compat._ops.points._stacks import check_stack, draw_stacks, host_counts
from compat.dispatch import Draw, Form, Op


def _furthest_sample(points: int, count: int, draw: Draw) -> tuple[Any, ...]:
    return draw_clouds(points, 0, draw)[0], count


def _table_sample(points: int, count: int, draw: Draw) -> tuple[Any, ...]:
    cloud = draw.raw_normal(2, points, 4)
    return draw.floats((cloud[:, None] - cloud[:, :, None]).square().sum(3), grad=False), count


_furthest = Op[Tensor](
    "furthest_point_sample",
    Form(
        "xyz[batch points Axes] -> [batch Count]",
        cut="batch",
        pairs="batch points Count",
        positions="xyz",
        close_call=is_close_furthest_call,
    ),
)
_furthest_by_table = Op[Tensor](
    "furthest_point_sample_with_dist",
    Form("table[batch points points] -> [batch Count]", cut="batch", picks=True),
)


@_furthest.define(
    {"some": partial(_furthest_sample, 45, 9), "empty": partial(_furthest_sample, 3, 0)}
)
def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """Choose points of clouds `[batch, points, 3]`, and return them as `[batch, num_points]`.

    Point 0 is first, and then always the finite point that is furthest from those chosen.
    """
    check_clouds(3, points_xyz=points_xyz)
    count = _checked_sample_count("points_xyz", points_xyz, num_points)
    return _furthest.dispatch(points_xyz.detach(), count)


@_furthest_by_table.define(
    {"some": partial(_table_sample, 21, 7), "empty": partial(_table_sample, 3, 0)}
)
def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    """Choose as `furthest_point_sample` does, by distances `[batch, points, points]`."""
    check_floats("points_dist", points_dist, "batch", "points", "points")
    check_floats("points_dist", points_dist, "batch", "points", points_dist.shape[1])
    count = _checked_sample_count("points_dist", points_dist, num_points)
    return _furthest_by_table.dispatch(points_dist.detach(), count)


def _checked_sample_count(name: str, points: Tensor, num_points: int) -> int:
    if is_followed(num_points):
        return whole_size("num_points", num_points)
    count = whole_number("num_points", num_points, 0, MAX_FURTHEST_POINTS)
    check_pairs("the search", *points.shape[:2], count)
    if count and is_known(points.shape[1] == 0) and points.shape[0]:
        raise ValueError(f"num_points is {count}, but {name} has no points")
    return count


def _stacked_sample(sizes: list[int], picks: list[int], axes: int, draw: Draw) -> tuple[Any, ...]:
    xyz, _, point_counts, _ = draw_stacks(sizes, [0] * len(sizes), draw, axes)
    return xyz, point_counts, torch.tensor(picks, device=draw.device)


_stacked = Op[Tensor](
    "stacked_furthest_point_sample",
    Form(
        "xyz[points Axes] point_counts[batch] pick_counts[batch] -> [picks]",
        pairs="points picks",
        positions="xyz",
        close_call=is_close_stacked_furthest_call,
    ),
)


@_stacked.define(
    {
        "uneven": partial(_stacked_sample, [45, 0, 7, 3, 38], [9, 0, 0, 5, 4], 3),
        "flat": partial(_stacked_sample, [9, 30], [4, 7], 2),
        "features": partial(_stacked_sample, [11, 26], [5, 4], 5),
        "empty": partial(_stacked_sample, [3], [0], 3),
    }
)
def stacked_furthest_point_sample(
    xyz: Tensor,
    point_counts: Tensor,
    pick_counts: Tensor,
    names: tuple[str, str] = ("point_counts", "pick_counts"),
) -> Tensor:
    """Run `furthest_point_sample` on samples of different sizes, which lie one after another.

    A sample's first point leads its choices, and fills them up once every point has been chosen.
    The counts decide the result's length, so they are always read on the host.

    Args:
        xyz: `[points, axes]`, with any number of axes.
        point_counts: How many of the points each sample has, `[batch]`, on any device.
        pick_counts: How many to choose from each sample, `[batch]`, on any device.
        names: What errors call the two counts.

    Returns:
        Rows of `xyz`, sample after sample, as `[pick_counts.sum()]`.
    """
    check_stack("xyz", xyz)
    sizes = checked_counts(names[0], point_counts, xyz.shape[0], "batch")
    check_integer(names[1], pick_counts)
    check_shape(names[1], pick_counts, sizes.shape[0])
    if is_exporting_to_onnx():
        return _stacked.dispatch(xyz.detach(), sizes, pick_counts)
    picks = pick_counts.tolist()
    for sample, (size, count) in enumerate(zip(sizes.tolist(), picks, strict=True)):
        whole_number(names[1], count, 0, MAX_FURTHEST_POINTS)
        check_pairs("the search", size, count)
        if count and not size:
            raise ValueError(
                f"{names[1]} asks for {count} points of sample {sample}, which has none"
            )
    return _stacked.dispatch(xyz.detach(), sizes, host_counts(picks))
