"""mmdet3d's search for the nearest points."""

import torch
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
    if n == 0:
        points = points.new_zeros(b, 1, 3)
    firsts = torch.arange(b, device=xyz.device)[:, None, None] * points.shape[1]
    taken = points.flatten(0, 1)[firsts + nearest]
    is_real = torch.arange(nsample, device=xyz.device) < n
    squares = (taken - centres[:, :, None]).square().sum(3)
    squares = squares.masked_fill(~is_real, _SQUARE_OF_A_MISSING_POINT)
    fill(idx=(idx, nearest), dist2=(dist2, squares))
