"""Ball query and nearest neighbours, each in one launch and with no wait."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import fault_word
from compat.backends import Limit
from compat.backends._shared.dense import dense
from compat.backends._shared.layout import padded_to
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.search import in_float32, new_indices, new_neighbours, square_of
from compat.backends._shared.points.stacked import BAD_COUNTS, BAD_SAMPLE_SIZES, UP_TO_THREE_AXES
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import UNFUSED, cannot_run, few_enough_points, wants_gradient

# Centres and points in a tile, and warps.
_BALL_TILE = 4, 128, 1
_NEAREST_TILE = 4, 256, 1
_MOST_NEIGHBOURS = 256

_FEW_POINTS = few_enough_points("xyz", "centres")
_FEW_NEIGHBOURS = Limit(f"a k of at most {_MOST_NEIGHBOURS}", lambda k: k <= _MOST_NEIGHBOURS)
_COUNTS_BESIDE_POINTS = Limit(
    "the counts on the points' device",
    lambda xyz, point_counts, centre_counts: (
        xyz.device == point_counts.device == centre_counts.device
    ),
)


@backend.kernel("ball_query", declines=cannot_run, limits=[_FEW_POINTS])
def ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    radii = min_radius, max_radius
    return _ball_query(xyz.float(), centres.float(), count, *radii, None, None, False)


@backend.kernel(
    "stacked_ball_query", declines=cannot_run, limits=[_FEW_POINTS, _COUNTS_BESIDE_POINTS]
)
def stacked_ball_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    ball = count, min_radius, max_radius
    return _ball_query(xyz.float(), centres.float(), *ball, point_counts, centre_counts, False)


@backend.kernel(
    "stacked_radius",
    declines=cannot_run,
    limits=[_FEW_POINTS, UP_TO_THREE_AXES],
    checks_indices=True,
)
def stacked_radius(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    radius: float,
    count: int,
) -> Tensor:
    xyz, centres, point_counts, centre_counts = _stacks(xyz, centres, point_counts, centre_counts)
    return _ball_query(xyz, centres, count, 0.0, radius, point_counts, centre_counts, True)


@backend.kernel(
    "stacked_knn",
    declines=cannot_run,
    limits=[_FEW_POINTS, UP_TO_THREE_AXES, _FEW_NEIGHBOURS],
    checks_indices=True,
)
def stacked_knn(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    return _stacked_knn(*_stacks(xyz, centres, point_counts, centre_counts), k)


def _stacks(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return both clouds with three axes in float32, and their counts on the same device."""
    xyz, centres = padded_to(3, xyz.float()), padded_to(3, centres.float())
    return xyz, centres, point_counts.to(xyz.device), centre_counts.to(xyz.device)


@backend.kernel("knn", declines=cannot_run, limits=[_FEW_POINTS, _FEW_NEIGHBOURS])
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return _knn(xyz.float(), centres.float(), k)


def _nearest(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return _knn(xyz, centres, k).transpose(1, 2).contiguous()


@backend.kernel("three_nn", declines=cannot_run, limits=[few_enough_points("target", "source")])
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    if wants_gradient(target, source):
        return three_nearest(_nearest, target, source)
    distances, indices = _three_nn(target.float(), source.float())
    return distances.to(target.dtype), indices


@backend.kernel("chamfer_distance", declines=cannot_run, limits=[few_enough_points("xyz1", "xyz2")])
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return nearest_both_ways(_nearest, xyz1, xyz2)


@library_op("triton_ball_query", fake=new_indices)
def _ball_query(
    xyz: Tensor,
    centres: Tensor,
    count: int,
    min_radius: float,
    max_radius: float,
    point_counts: Tensor | None,
    centre_counts: Tensor | None,
    as_rows: bool,
) -> Tensor:
    """Return the result of `ball_query`, of its stacked form, or `as_rows` of `stacked_radius`."""
    low = square_of(min_radius, torch.float32)
    high = max_radius * max_radius if as_rows else square_of(max_radius, torch.float32)
    indices, centre_count = new_indices(centres, count), centres.shape[-2]
    if point_counts is None:
        batch, samples, fault = xyz.shape[0], 0, None
    else:
        fault = fault_word(BAD_SAMPLE_SIZES if as_rows else BAD_COUNTS, xyz.device)
        batch, samples = 1, point_counts.shape[0]
    rows, points, warps = _BALL_TILE
    rows = tile_rows(rows)
    tensors = *dense(xyz, centres, indices, point_counts, centre_counts), fault
    sizes = samples, xyz.shape[-2], centre_count, count
    args = *tensors, *sizes, in_float32(low), in_float32(high), low > 0, as_rows, rows, points
    programs = batch * cdiv(centre_count, rows)
    launch("points.search.ball_query", programs, *args, num_warps=warps, **UNFUSED)
    return indices


def _new_ranks(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return xyz.new_empty(centres.shape[0], k, centres.shape[1], dtype=torch.int32)


@library_op("triton_knn", fake=_new_ranks)
def _knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    indices = _new_ranks(xyz, centres, k)
    _find_nearest(xyz, centres, indices, None, k, strides=(1, centres.shape[1]))
    return indices


@library_op("triton_stacked_knn", fake=new_neighbours)
def _stacked_knn(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    rows, squares = new_neighbours(centres, k)
    counts = point_counts, centre_counts
    _find_nearest(xyz[None], centres[None], rows, squares, k, strides=(k, 1), counts=counts)
    return rows, squares


def _new_three(target: Tensor) -> tuple[Tensor, Tensor]:
    return target.new_empty(target.shape), target.new_empty(target.shape, dtype=torch.int32)


@library_op("triton_three_nn", fake=_new_three)
def _three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    distances, indices = _new_three(target)
    _find_nearest(source, target, indices, distances, 3, strides=(3, 1))
    return distances, indices


def _find_nearest(
    xyz: Tensor,
    centres: Tensor,
    indices: Tensor,
    distances: Tensor | None,
    k: int,
    strides: tuple[int, int],
    counts: tuple[Tensor, Tensor] | None = None,
) -> None:
    """Fill `indices`, and `distances` if given. `strides` are a centre's and a rank's in both.

    With `counts` of points and centres, the one cloud is a stack, and distances are squared.
    """
    batch, centre_count, axes = centres.shape
    rows, points, warps = _NEAREST_TILE
    rows, slots = tile_rows(rows), block_for(k, _MOST_NEIGHBOURS, 32)
    tensors = xyz.contiguous(), centres.contiguous(), indices, distances
    stack: tuple[object, ...] = None, None, None, 0
    if counts is not None:
        stack = *dense(*counts), fault_word(BAD_SAMPLE_SIZES, xyz.device), counts[0].shape[0]
    args = *tensors, *stack, xyz.shape[1], centre_count, k, *strides, axes, slots, rows, points
    programs = batch * cdiv(centre_count, rows)
    launch("points.search.nearest", programs, *args, num_warps=warps, **UNFUSED)
