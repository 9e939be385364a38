"""mmdet3d's search for the nearest points."""

from torch import Tensor

from compat._base.precision import widen
from compat._extensions.openpcdet._buffers import fill
from compat._ops._checks.tensors import check_floats
from compat._ops.points.search import knn

__all__ = ["knn_wrapper"]

_SQUARE_OF_A_MISSING_POINT = 1e10


def knn_wrapper(
    b: int, n: int, m: int, nsample: int, xyz: Tensor, new_xyz: Tensor, idx: Tensor, dist2: Tensor
) -> None:
    """Fill `idx` and `dist2`, `[b, m, nsample]`, with the nearest points and their squares.

    Of equals the lower index is first. A neighbour that does not exist is point 0, at 1e10.
    """
    check_floats("xyz", xyz, b, n, 3)
    check_floats("new_xyz", new_xyz, b, m, 3)
    points, centres = widen(xyz.detach()), widen(new_xyz.detach())
    nearest = knn(points, centres, nsample).transpose(1, 2)
    real = nearest[..., :n].long()
    steps = points[:, None].take_along_dim(real[..., None], 2) - centres[:, :, None]
    squares = points.new_full(nearest.shape, _SQUARE_OF_A_MISSING_POINT)
    squares[..., :n] = steps.square().sum(3)
    fill(idx=(idx, nearest), dist2=(dist2, squares))
