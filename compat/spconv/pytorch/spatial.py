"""A layer that leaves one row at each site."""

from compat._ops import sparse
from compat.spconv.pytorch._operands import check_sparse
from compat.spconv.pytorch.core import SparseConvTensor
from compat.spconv.pytorch.modules import SparseModule


class RemoveDuplicate(SparseModule):
    """A layer that keeps only the first of the rows that share a site."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """Return those rows of `x` sorted by site, with an empty `indice_dict`."""
        check_sparse(type(self).__name__, x)
        return x.select_by_index(sparse.first_rows_at_sites(x.features, x.indices, *x._extent()))
