from torch import Tensor

from compat.backends._shared.sparse.pairs import pairs_of
from compat.backends.geometry import Geometry
from compat.backends.reference import backend


@backend.kernel("sparse_output_sites")
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    return pairs_of(geometry).out_indices
