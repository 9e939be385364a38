"""Sums of sparse tensors whose sites differ."""

from compat._ops import sparse
from compat.spconv.pytorch._operands import features_and_indices
from compat.spconv.pytorch.core import SparseConvTensor

__all__ = ["sparse_add", "sparse_add_hash_based"]


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Return the sum of sparse tensors over the union of their sites.

    Args:
        *tens: One or more tensors with the same `spatial_shape`, `batch_size` and channels. The
            features of each get gradients.

    Returns:
        A tensor with one row for each distinct site, sorted by site. It has the `indice_dict` of
            the first operand that has exactly those rows in that order, or else an empty one.
    """
    each_features, each_indices = features_and_indices("sparse_add", tens)
    shape, batch_size = tens[0]._extent()
    features, indices = sparse.add_over_union(each_features, each_indices, shape, batch_size)
    for operand in tens:
        if sparse.same_sites(operand.indices, indices):
            total = operand.replace_feature(features)
            total.indices = sparse.plain_indices(operand.indices)
            return total
    total = tens[0].replace_feature(features)
    total.indices, total.indice_dict = indices, {}
    return total


def sparse_add_hash_based(*tens: SparseConvTensor) -> SparseConvTensor:
    """Return the sum of sparse tensors over the union of their sites, as `sparse_add` does."""
    return sparse_add(*tens)
