"""Containers that branch into a list of sparse tensors, and merge such a list."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from compat._ops import sparse
from compat.spconv.pytorch._operands import features_and_indices
from compat.spconv.pytorch.core import SparseConvTensor
from compat.spconv.pytorch.functional import sparse_add
from compat.spconv.pytorch.modules import SparseModule


class _MergingTable(SparseModule):
    """The base of the layers that merge a list of sparse tensors into one."""

    def input_spatial_size(self, out_size: Any) -> Any:
        """Return the input size that gives the output size `out_size`, which is the same."""
        return out_size


class JoinTable(_MergingTable):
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


class AddTable(_MergingTable):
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


class AddTableMisaligned(_MergingTable):
    """A layer that sums sparse tensors over the union of their sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """Return the sum of the tensors in `input`, as `functional.sparse_add` does."""
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """A container that gives one input to each of its modules, and lists their outputs."""

    def add(self, module: nn.Module) -> "ConcatTable":
        """Append `module` as another branch, and return this container so that calls chain."""
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        """Return a list of each branch's output for `input`, in the order of adding.

        Every branch gets `input` whole, even a plain torch module.
        """
        # Not children(), which skips a module that was added twice.
        return [module(input) for module in self._modules.values() if module is not None]

    def input_spatial_size(self, out_size: Any) -> Any:
        """Return what the first branch's own `input_spatial_size` gives for `out_size`."""
        first: Any = self._modules["0"]
        return first.input_spatial_size(out_size)
