"""The sparse tensor of spconv 1."""

import copy

from torch import Tensor

from compat._ops import sparse
from compat._shared.spconv1 import tensor as spconv1_tensor


class SparseConvTensor(spconv1_tensor.SparseConvTensor):
    """spconv 1's batch of grids that stores features only at its occupied cells, called sites.

    Row `i` of `features` lies at the site `indices[i]`. Every attribute can be assigned. The layers
    of `spconv.pytorch` need their own tensor.

    Args:
        features: The values, `[rows, channels]`. Gradients flow through them alone.
        indices: Each row's site, as int32 or int64 `[rows, 1 + axes]`. Column 0 is the sample.
        spatial_shape: The number of cells along each axis of the grid.
        batch_size: The number of samples.
        grid: Kept as an attribute, and otherwise ignored.

    Attributes:
        indice_dict: What earlier layers stored, by their `indice_key`. Each entry unpacks to the
            output sites, the input sites, the two tables of `ops.get_indice_pairs`, and the input's
            `spatial_shape`. A layer's output shares the dictionary with its input.
    """

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """Return the cells of `x`, `[batch, *axes, channels]`, in which a channel is not zero."""
        return cls(*sparse.from_dense(x), x.shape[1:-1], x.shape[0])

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """Return a sparse tensor with the same sites and keys, and other features."""
        copied = copy.copy(self)
        copied.features, copied._carried = feature, self._carried
        return copied


def check_sparse(caller: object, value: object) -> None:
    """Raise a `TypeError` that names the `caller`'s class unless `value` is such a tensor."""
    if not isinstance(value, SparseConvTensor):
        kind = type(value)
        raise TypeError(
            f"{type(caller).__name__} is a layer of spconv 1, and takes spconv.SparseConvTensor, "
            f"not {kind.__module__}.{kind.__qualname__}"
        )
