"""Numbers the members of groups, as DSVT does with the voxels of each window."""

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_integer, check_shape
from compat.dispatch import Form, Op, Samples

_SAMPLES: Samples = {
    "dense": lambda draw: (draw.integers(7, 45),),
    "sparse": lambda draw: ((draw.integers(5, 2, 30)[0] - 2) * 2**40,),
    "int32": lambda draw: (draw.integers(3, 9, 2).int()[:, 0],),
    "empty": lambda draw: (draw.integers(1, 0),),
}
_ranks = Op[Tensor]("ranks_in_groups", Form("groups[members] -> [members]"))


@_ranks.define(_SAMPLES, dtypes=[torch.float32])
def ranks_in_groups(group_inds: Tensor) -> Tensor:
    """Return for each of the integers `[members]` how many before it equal it, as int64."""
    check_integer("group_inds", group_inds)
    check_shape("group_inds", group_inds, "members")
    return _ranks.dispatch(group_inds)
