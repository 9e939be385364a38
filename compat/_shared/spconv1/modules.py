from torch import Tensor, nn

from compat._shared.spconv1.tensor import SparseConvTensor


class SparseModule(nn.Module):
    """`SparseSequential` gives a subclass the whole sparse tensor, not only its features."""


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x
