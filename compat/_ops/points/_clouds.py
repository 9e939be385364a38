"""Searches among points `[batch, points, 3]`. Indices are int32, and of equals the lower wins."""

from torch import Tensor

from compat._ops._checks.limits import check_pairs
from compat._ops._checks.tensors import check_floats, check_same_device
from compat.dispatch import Draw


def clouds(
    points: int, centres: int, draw: Draw, axes: int = 3, grad: bool = False
) -> list[Tensor]:
    values = draw.raw_normal(2, axes, points).transpose(1, 2), draw.raw_normal(2, centres, axes)
    return [draw.floats(cloud, grad=grad) for cloud in values]


def check_clouds(axes: int, **clouds: Tensor) -> None:
    sizes: list[int] = []
    for name, cloud in clouds.items():
        check_floats(name, cloud, sizes[0] if sizes else "batch", "points", axes)
        sizes += cloud.shape[1:2] if sizes else cloud.shape[:2]
    check_same_device(**clouds)
    check_pairs("the search", *sizes)
