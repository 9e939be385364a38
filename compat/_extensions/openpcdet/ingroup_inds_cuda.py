"""OpenPCDet's numbering of the voxels in each window, for DSVT."""

from torch import Tensor

from compat._extensions.openpcdet._buffers import fill
from compat._ops.scatter.ranks import ranks_in_groups

__all__ = ["forward"]


def forward(group_inds: Tensor, out_inds: Tensor) -> None:
    """Fill `out_inds` with each member's number within its group. Both are `[members]`.

    They are numbered from 0, in their own order. In CUDA, threads race for the numbers.
    """
    fill(out_inds=(out_inds, ranks_in_groups(group_inds)))
