"""Numbers the members of groups in C++, with a counter for each group."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.cpu import backend
from compat.backends.cpu._native import native


@backend.kernel("ranks_in_groups")
@library_op(
    "ranks_in_groups", fake=lambda groups: groups.new_empty(groups.shape, dtype=torch.int64)
)
def ranks_in_groups(groups: Tensor) -> Tensor:
    return native().ranks_in_groups(groups.long().contiguous())
