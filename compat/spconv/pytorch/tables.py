"""Containers that branch into a list of sparse tensors, and merge such a list."""

from collections.abc import Sequence

from compat._ops import sparse
from compat._shared.containers import Branches, KeepsSpatialSize
from compat.spconv.pytorch._operands import features_and_indices
from compat.spconv.pytorch.core import SparseConvTensor
from compat.spconv.pytorch.functional import sparse_add
from compat.spconv.pytorch.modules import SparseModule


class JoinTable(KeepsSpatialSize, SparseModule):
    """A layer that concatenates the channels of sparse tensors that have the same sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Return the first tensor's sites and keys, with the channels of all in the list's order.

        Args:
            input: Tensors on one grid with the same sites in the same order. Their features are
                `[rows, channels]`, and may differ in their channels.

        Raises:
            ValueError: If the list is empty, or the tensors do not match.
        """
        joined = sparse.join_aligned(*features_and_indices("JoinTable", input))
        return input[0].replace_feature(joined)


class AddTable(KeepsSpatialSize, SparseModule):
    """A layer that sums sparse tensors that have the same sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Return the first tensor's sites and keys, with the sum of all the features.

        Args:
            input: Tensors on one grid with the same sites in the same order, and features of one
                shape, `[rows, channels]`.

        Raises:
            ValueError: If the list is empty, or the tensors do not match.
        """
        total = sparse.add_aligned(*features_and_indices("AddTable", input))
        return input[0].replace_feature(total)


class AddTableMisaligned(KeepsSpatialSize, SparseModule):
    """A layer that sums sparse tensors over the union of their sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Return the sum of the tensors in `input`, as `functional.sparse_add` does."""
        return sparse_add(*input)


class ConcatTable(Branches, SparseModule):
    """A container that gives one input to each of its modules, and lists their outputs."""
