"""Nearest neighbours and the chamfer distance, all by mx_driving's `knn`."""

from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.layout import padded_to
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.search_corrections import nearest_by
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_MOST_NEIGHBOURS = 99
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


def _search(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    found: Tensor = mx_driving[""].knn(k, padded_to(3, xyz), padded_to(3, centres), False)
    return found.transpose(1, 2)


def _nearest(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return nearest_by(_search, xyz, centres, k).contiguous()
