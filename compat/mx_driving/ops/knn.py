"""The search for nearest neighbours, under mx_driving's names."""

from torch import Tensor

from compat._ops._checks.tensors import check_shape
from compat._ops.points import search
from compat._shared.function import Function

__all__ = ["Knn", "knn"]


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """Return each centre's `k` nearest points, nearest first, as int32 `[batch, k, centres]`.

    Both clouds are `[batch, points, 3]`, or `[batch, 3, points]` if `transposed`. Without
    `center_xyz`, every point is a centre.
    """
    clouds = {"xyz": xyz, "center_xyz": xyz if center_xyz is None else center_xyz}
    for name, cloud in clouds.items():
        check_shape(name, cloud, "batch", *((3, "points") if transposed else ("points", 3)))
    points, centres = (cloud.transpose(1, 2) if transposed else cloud for cloud in clouds.values())
    return search.knn(points, centres, k)


class Knn(Function):
    """The class form of `knn`, which is called through `apply`."""

    apply = staticmethod(knn)
