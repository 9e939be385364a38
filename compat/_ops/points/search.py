"""Searches among points. Indices are int32, and of equally near points the lower wins.

Clouds are batched, as `[batch, points, 3]`, or stacked: the samples lie one after another in
`[points, axes]`, and counts `[batch]` say how many points each has.
"""

from functools import partial
from typing import Any

from torch import Tensor

from compat._base.deferred_checks import defers
from compat._base.errors import BadValueError
from compat._base.exporting import is_exporting_to_onnx
from compat._ops._checks.limits import MAX_GROUP, check_pairs, check_values
from compat._ops._checks.points import stacked_counts
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.points._clouds import check_clouds, draw_clouds
from compat._ops.points._stacks import check_stacks, draw_stacks, search_stacks
from compat.backends._shared.points.stacked import sample_by_sample
from compat.dispatch import Draw, Form, Op, Samples
from compat.dispatch._registry import PLAIN_TORCH


def _checked_group(name: str, size: int, centres: Tensor) -> int:
    size = whole_number(name, size, 1, MAX_GROUP)
    check_values("the groups", *centres.shape[:-1], size)
    return size


def _checked_ball(
    min_radius: float, max_radius: float, sample_num: int, centres: Tensor
) -> tuple[float, float, int]:
    if not 0 <= min_radius < max_radius:
        raise BadValueError(
            f"min_radius must be 0 or more and below max_radius, not {min_radius} and {max_radius}"
        )
    return float(min_radius), float(max_radius), _checked_group("sample_num", sample_num, centres)


_BALL_SAMPLES: Samples = {
    "ball": lambda draw: (*draw_clouds(60, 9, draw), 0.0, 1.1, 5),
    "shell": lambda draw: (*draw_clouds(37, 6, draw), 0.7, 1.3, 16),
    "empty": lambda draw: (*draw_clouds(5, 0, draw), 0.0, 1.0, 2),
}
_ball_query = Op[Tensor](
    "ball_query",
    Form(
        "xyz[batch points Axes] centres[batch centres Axes] -> [batch centres Count]",
        cut="centres batch",
        pairs="batch points centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_ball_query.define(_BALL_SAMPLES)
def ball_query(
    xyz: Tensor, center_xyz: Tensor, min_radius: float, max_radius: float, sample_num: int
) -> Tensor:
    """Return the first points in each centre's ball, as `[batch, centres, sample_num]`.

    A point is in it if `min_radius <= distance < max_radius`, or if its distance is 0. A short row
    is padded with its first point, and one that has none with 0.
    """
    check_clouds(3, xyz=xyz, center_xyz=center_xyz)
    ball = _checked_ball(min_radius, max_radius, sample_num, center_xyz)
    return _ball_query.dispatch(xyz.detach(), center_xyz.detach(), *ball)


def _stacked_sample(sizes: list[int], centre_sizes: list[int], draw: Draw) -> tuple[Any, ...]:
    return *draw_stacks(sizes, centre_sizes, draw), 0.0, 1.1, 5


_stacked = Op[Tensor](
    "stacked_ball_query",
    Form(
        "xyz[points Axes] centres[centres Axes] point_counts[batch] centre_counts[batch]",
        pairs="points centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_stacked.define(
    {
        "uneven": partial(_stacked_sample, [40, 0, 7, 21], [6, 2, 0, 9]),
        "empty": partial(_stacked_sample, [5], [0]),
    }
)
def _all_samples_at_once(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    """Dispatch the arguments that `stacked_ball_query` has checked to one kernel."""
    return _stacked.dispatch(
        xyz, centres, point_counts, centre_counts, min_radius, max_radius, count
    )


def stacked_ball_query(
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_counts: Tensor,
    centre_counts: Tensor,
    min_radius: float,
    max_radius: float,
    sample_num: int,
    names: tuple[str, str] = ("xyz_batch_cnt", "center_xyz_batch_cnt"),
) -> Tensor:
    """Run `ball_query` on samples of different sizes, which lie one after another.

    `xyz` is `[points, 3]` and `center_xyz` is `[centres, 3]`, and the two counts, `[batch]`, say
    how many of them each sample has. The result is `[centres, sample_num]`, counted from each
    sample's start. An empty ball's row starts with -1. Errors call the counts by `names`.

    Where no kernel takes all samples at once, each goes to the best kernel of `ball_query`.
    """
    check_floats("xyz", xyz, "points", 3)
    check_floats("center_xyz", center_xyz, "centres", 3)
    check_same_device(xyz=xyz, center_xyz=center_xyz)
    check_integer(names[0], xyz_counts)
    check_shape(names[0], xyz_counts, "batch")
    check_integer(names[1], centre_counts)
    check_shape(names[1], centre_counts, xyz_counts.shape[0])
    ball = _checked_ball(min_radius, max_radius, sample_num, center_xyz)
    args = xyz.detach(), center_xyz.detach(), xyz_counts, centre_counts, *ball
    if is_exporting_to_onnx():
        return _all_samples_at_once(*args)
    backend, _ = _stacked.select(*args)
    at_once = backend not in (None, *PLAIN_TORCH)
    if not (at_once and defers(xyz)):
        sizes = stacked_counts(names[0], xyz_counts, len(xyz), "batch")
        centre_sizes = stacked_counts(names[1], centre_counts, len(center_xyz), len(sizes))
        if not at_once:
            return sample_by_sample(ball_query, xyz, center_xyz, sizes, centre_sizes, *ball)
    check_pairs("the search", xyz.shape[0], center_xyz.shape[0] // max(xyz_counts.shape[0], 1))
    return _all_samples_at_once(*args)


_KNN_SAMPLES: Samples = {
    "several": lambda draw: (*draw_clouds(41, 7, draw), 5),
    "too_few": lambda draw: (*draw_clouds(3, 4, draw), 5),
    "empty": lambda draw: (*draw_clouds(5, 0, draw), 2),
}
_knn = Op[Tensor](
    "knn",
    Form(
        "xyz[batch points Axes] centres[batch centres Axes] -> [batch K centres]",
        cut="centres batch",
        pairs="batch points centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_knn.define(_KNN_SAMPLES)
def knn(xyz: Tensor, center_xyz: Tensor, k: int) -> Tensor:
    """Return each centre's `k` nearest points, nearest first, as `[batch, k, centres]`.

    A NaN distance is infinite. With fewer than `k` points, the rest are 0.
    """
    check_clouds(3, xyz=xyz, center_xyz=center_xyz)
    return _knn.dispatch(xyz.detach(), center_xyz.detach(), _checked_group("k", k, center_xyz))


def _stacked_samples(*settings: Any) -> Samples:
    def sample(sizes: list[int], centre_sizes: list[int], axes: int, draw: Draw) -> tuple[Any, ...]:
        return *draw_stacks(sizes, centre_sizes, draw, axes), *settings

    return {
        "flat": partial(sample, [9, 30], [4, 3], 2),
        "uneven": partial(sample, [40, 0, 7, 3, 21], [6, 2, 0, 2, 9], 3),
        "features": partial(sample, [11, 26], [5, 4], 5),
        "empty": partial(sample, [5], [0], 3),
    }


_COUNTS = "point_counts", "centre_counts"
_stacked_knn = Op[tuple[Tensor, Tensor]](
    "stacked_knn",
    Form(
        "xyz[points Axes] centres[centres Axes] point_counts[batch] centre_counts[batch] "
        "-> [centres K] [centres K]",
        pairs="points centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_stacked_knn.define(_stacked_samples(5))
def stacked_knn(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    k: int,
    names: tuple[str, str] = _COUNTS,
) -> tuple[Tensor, Tensor]:
    """Find each centre's `k` nearest points in its own sample, nearest first.

    Args:
        xyz: `[points, axes]`, with any number of axes.
        centres: `[centres, axes]`.
        point_counts: How many of the points each sample has, `[batch]`, on any device.
        centre_counts: The same for the centres.
        k: How many neighbours to find.
        names: What errors call the two counts.

    Returns:
        Rows of `xyz`, and their squared distances, both `[centres, k]`. The squares are float32,
        or float64 for float64, and have no gradient. A point whose distance is NaN or infinite
        is no neighbour. Where a centre has fewer than `k`, the rest are row -1, infinitely far.
    """
    check_stacks("axes", xyz=xyz, centres=centres)
    k = _checked_group("k", k, centres)
    return search_stacks(_stacked_knn, names, xyz, centres, point_counts, centre_counts, k)


_stacked_radius = Op[Tensor](
    "stacked_radius",
    Form(
        "xyz[points Axes] centres[centres Axes] point_counts[batch] centre_counts[batch] "
        "-> [centres Count]",
        pairs="points centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_stacked_radius.define(_stacked_samples(1.7, 6))
def stacked_radius(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    radius: float,
    count: int,
    names: tuple[str, str] = _COUNTS,
) -> Tensor:
    """Return the first `count` points of each centre's sample that are nearer than `radius`.

    The clouds, their counts and `names` are as in `stacked_knn`. The result is rows of `xyz` in
    rising order, padded with -1, as `[centres, count]`. The radius is squared before it is rounded.
    """
    check_stacks("axes", xyz=xyz, centres=centres)
    if not radius >= 0:
        raise ValueError(f"radius must be 0 or more, not {radius}")
    ball = float(radius), _checked_group("count", count, centres)
    return search_stacks(_stacked_radius, names, xyz, centres, point_counts, centre_counts, *ball)


def _pair_samples(axes: int) -> Samples:
    return {
        "clouds": lambda draw: tuple(draw_clouds(19, 23, draw, axes, grad=True)),
        "empty": lambda draw: tuple(draw_clouds(0, 0, draw, axes)),
    }


_three_nn = Op[tuple[Tensor, Tensor]](
    "three_nn",
    Form(
        "target[batch targets Axes] source[batch sources Axes] "
        "-> [batch targets Three] [batch targets Three]",
        cut="targets batch",
        pairs="batch targets sources",
        positions="target source",
        picks=True,
    ),
)
_chamfer = Op[tuple[Tensor, Tensor, Tensor, Tensor]](
    "chamfer_distance",
    Form(
        "xyz1[batch first Axes] xyz2[batch second Axes] "
        "-> [batch first] [batch second] [batch first] [batch second]",
        cut="batch",
        pairs="batch first second",
        positions="xyz1 xyz2",
        picks=True,
    ),
)


@_three_nn.define({**_pair_samples(3), "fixed": lambda draw: tuple(draw_clouds(9, 14, draw))})
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Return each target's distances to its three nearest sources, and their indices.

    `target` is `[batch, targets, 3]`, and `source` is `[batch, sources, 3]`. Both results are
    `[batch, targets, 3]`, nearest first. The distances are not squared, and have `target`'s dtype
    and a gradient. A neighbour that does not exist is point 0, infinitely far.
    """
    check_clouds(3, target=target, source=source)
    return _three_nn.dispatch(target, source)


@_chamfer.define(_pair_samples(2))
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each 2D point's squared distance to the nearest of the other set, and its index.

    `xyz1` is `[batch, first, 2]`, and `xyz2` is `[batch, second, 2]`.

    Returns:
        The distances `[batch, first]` and `[batch, second]`, each in its own set's dtype and with a
        gradient, and then the indices in the same two shapes.
    """
    check_clouds(2, xyz1=xyz1, xyz2=xyz2)
    return _chamfer.dispatch(xyz1, xyz2)
