"""The differentiable half of the point searches, which each backend puts after its own search."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends._shared.points.pairs import take_rows, widen_both

# From points, centres and k to int32 `[batch, centres, k]`.
Nearest = Callable[[Tensor, Tensor, int], Tensor]
# From rows, their groups, the groups' sizes and a reduction's name to a row for each group.
Reduce = Callable[[Tensor, Tensor, Tensor, str], Tensor]


def three_nearest(nearest: Nearest, target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Return the results of `three_nn`, given a backend's search for the `nearest` points."""
    offsets, indices = _offsets(nearest, source, target, 3)
    distances = torch.linalg.vector_norm(offsets, dim=3)  # Its gradient at 0 is 0, and not NaN.
    return pad(distances, (0, 3 - offsets.shape[2]), value=torch.inf).to(target.dtype), indices


def nearest_both_ways(
    nearest: Nearest, xyz1: Tensor, xyz2: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the results of `chamfer_distance`, given a backend's search for the `nearest`."""
    left, right = widen_both(xyz1, xyz2)
    offsets1, indices1 = _offsets(nearest, right, left, 1)
    offsets2, indices2 = _offsets(nearest, left, right, 1)
    squares1, squares2 = offsets1.square().sum((2, 3)), offsets2.square().sum((2, 3))
    return squares1.to(xyz1.dtype), squares2.to(xyz2.dtype), indices1[..., 0], indices2[..., 0]


def _offsets(nearest: Nearest, xyz: Tensor, centres: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return differentiable offsets to those of the `k` nearest that exist, and `k` indices."""
    xyz, centres = widen_both(xyz, centres)
    indices = nearest(xyz.detach(), centres.detach(), k)
    return take_rows(xyz, indices[..., : xyz.shape[1]]) - centres[:, :, None], indices


def pool_box_voxels(
    reduce: Reduce,
    features: Tensor,
    members: tuple[Tensor, Tensor],
    shape: tuple[int, ...],
    mode: str,
) -> Tensor:
    """Return the result of `roiaware_pool3d`, `[*shape, channels]`, from the voxels' members.

    `members` pairs sorted flat places in `shape` with rows of `features`.
    """
    voxels, rows = members
    filled, groups, counts = torch.unique_consecutive(
        voxels, return_inverse=True, return_counts=True
    )
    reduced = reduce(widen(features).index_select(0, rows), groups, counts, mode)
    pooled = features.new_zeros(math.prod(shape), features.shape[1])
    return pooled.index_copy_(0, filled, reduced.to(features.dtype)).view(*shape, features.shape[1])


def take_box_points(points: Tensor, features: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the results of `roipoint_pool3d`, from indices `[batch, boxes, count]`.

    An empty box's indices lie just past the points, where this puts a row of zeros.
    """
    rows = pad(torch.cat(widen_both(points, features), 2), (0, 0, 0, 1))
    pooled = take_rows(rows, indices).to(torch.promote_types(points.dtype, features.dtype))
    return pooled, (indices[..., 0] == points.shape[1]).int()
