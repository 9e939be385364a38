"""Nearest neighbours and the chamfer distance by mx_driving's `knn`, and its `radius`."""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.layout import padded_to
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.search_corrections import nearest_by, pointers, rows_from_edges
from compat.backends._shared.points.stacked import UP_TO_THREE_AXES, nearest_in_stacks
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_MOST_NEIGHBOURS = 99
# A core holds a whole sample. Its buffers have room for more, but these are what is documented.
_MOST_IN_A_SAMPLE, _MOST_SAMPLES, _MOST_AXES = 512, 1024, 8
_LIMITS = RECENT_CHIP, NO_EMPTY_TENSOR
_ANY_TIE = "of equally near points, any may come first"


@backend.kernel(
    "knn",
    needs=mx_driving,
    declines=declines_without("knn"),
    limits=[
        *_LIMITS,
        Limit(
            f"k up to {_MOST_NEIGHBOURS}", lambda xyz, k: min(k, xyz.shape[1]) <= _MOST_NEIGHBOURS
        ),
    ],
    note=_ANY_TIE,
)
@on_its_device
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return _nearest(xyz, centres, k).transpose(1, 2).contiguous()


@backend.kernel(
    "three_nn", needs=mx_driving, declines=declines_without("knn"), limits=_LIMITS, note=_ANY_TIE
)
@on_its_device
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Search with the vendor's `knn`. Its `three_nn` runs the same kernel, and has no gradient."""
    return three_nearest(_nearest, target, source)


@backend.kernel(
    "chamfer_distance",
    needs=mx_driving,
    declines=declines_without("knn"),
    limits=_LIMITS,
    note=_ANY_TIE,
)
@on_its_device
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return nearest_both_ways(_nearest, xyz1, xyz2)


@backend.kernel(
    "stacked_knn",
    needs=mx_driving,
    declines=declines_without("knn"),
    limits=[
        *_LIMITS,
        UP_TO_THREE_AXES,
        Limit(f"k up to {_MOST_NEIGHBOURS}", lambda k: k <= _MOST_NEIGHBOURS),
    ],
    note=_ANY_TIE,
)
@on_its_device
def stacked_knn(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    return nearest_in_stacks(_nearest, xyz, centres, point_counts, centre_counts, k)


def _has_small_samples(point_counts: Tensor, centre_counts: Tensor) -> bool:
    largest = int(point_counts.maximum(centre_counts).max())
    return len(point_counts) <= _MOST_SAMPLES and largest <= _MOST_IN_A_SAMPLE


@backend.kernel(
    "stacked_radius",
    needs=mx_driving,
    declines=declines_without("radius"),
    limits=[
        *_LIMITS,
        Limit(f"up to {_MOST_AXES} axes", lambda xyz: xyz.shape[1] <= _MOST_AXES),
        Limit(
            f"up to {_MOST_SAMPLES:,} samples of up to {_MOST_IN_A_SAMPLE} points and centres",
            _has_small_samples,
        ),
        under_2_31("ends of edges", lambda centres, count: 2 * centres.shape[0] * count),
    ],
    note="the radius is rounded before it is squared",
)
@on_its_device
def stacked_radius(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    radius: float,
    count: int,
) -> Tensor:
    starts = [pointers(counts, xyz.device, torch.int32) for counts in (point_counts, centre_counts)]
    edges = mx_driving[""].radius(xyz.float(), centres.float(), *starts, radius, count)
    return rows_from_edges(edges, len(centres), count)


def _search(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    found: Tensor = mx_driving[""].knn(k, padded_to(3, xyz), padded_to(3, centres), False)
    return found.transpose(1, 2)


def _nearest(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return nearest_by(_search, xyz, centres, k).contiguous()
