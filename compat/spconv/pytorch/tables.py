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
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


class JoinTable(_MergingTable):
    """Joins the channels of tensors that have the same sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        joined = sparse.join_aligned(*features_and_indices("JoinTable", input))
        return input[0].replace_feature(joined)


class AddTable(_MergingTable):
    """Sums tensors that have the same sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        total = sparse.add_aligned(*features_and_indices("AddTable", input))
        return input[0].replace_feature(total)


class AddTableMisaligned(_MergingTable):
    """Sums tensors over the union of their sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Gives its input to each child, and returns their outputs as a list."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        # Not children(), which skips a module that was added twice.
        return [module(input) for module in self._modules.values() if module is not None]

    def input_spatial_size(self, out_size: Any) -> Any:
        first: Any = self._modules["0"]
        return first.input_spatial_size(out_size)
