from torch import Tensor

from compat.backends.geometry import Geometry
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import spconv
from compat.backends.upstream.sparse._spconv import LIMITS
from compat.backends.upstream.sparse._tables import (
    prefers_implicit_gemm,
    tables_of,
    unfit_geometry,
)


@backend.kernel(
    "sparse_output_sites",
    declines=lambda _, geometry: unfit_geometry(geometry),
    needs=spconv,
    limits=LIMITS,
)
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    tables_of(geometry).pairs(prefers_implicit_gemm(geometry))
    return geometry.out_indices
