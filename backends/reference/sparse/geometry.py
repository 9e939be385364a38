"""Finds the sites that a strided or transposed layer reaches."""

from torch import Tensor

from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends.geometry import Geometry
from compat.backends.reference import backend


@backend.kernel("sparse_output_sites")
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    """Return the distinct sites that a strided or transposed geometry's inputs reach.

    `indices` is `geometry.in_indices`, and gives the device. The result is contiguous int32
    `[out rows, 1 + axes]`, sorted by sample and then by each axis in turn.
    """
    return pairs_of(geometry).out_indices
