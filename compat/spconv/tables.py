"""spconv 1's containers that branch into a list of sparse tensors, and merge such a list."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from torch import Tensor

from compat._ops import sparse
from compat._shared.containers import Branches, KeepsSpatialSize
from compat._shared.sparse_tensor import parts_on_one_grid
from compat.spconv._tensor import SparseConvTensor, check_sparse
from compat.spconv.modules import SparseModule


class _MergingTable(KeepsSpatialSize, SparseModule):
    """The base of the layers that merge a list of sparse tensors into one."""

    _merge: ClassVar[Callable[[list[Tensor], list[Tensor]], Tensor]]

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Merge tensors that have the same sites in the same order, and keep the second's keys."""
        for tensor in input:
            check_sparse(self, tensor)
        features = type(self)._merge(*parts_on_one_grid(type(self).__name__, input))
        return input[:2][-1].replace_feature(features)


class JoinTable(_MergingTable):
    """spconv 1's layer that concatenates the channels of sparse tensors."""

    _merge = sparse.join_aligned


class AddTable(_MergingTable):
    """spconv 1's layer that sums sparse tensors."""

    _merge = sparse.add_aligned


class ConcatTable(Branches, SparseModule):
    """spconv 1's container that gives one input to each of its modules, and lists their outputs."""
