"""A strided window's output sites, which spconv finds as it builds its pairs."""

from torch import Tensor

from compat.backends.geometry import Geometry
from compat.backends.upstream import backend
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._libraries import spconv
from compat.backends.upstream.sparse._limits import GEOMETRY_LIMITS, HAS_ROWS, declines_without_cuda
from compat.backends.upstream.sparse._tables import prefers_implicit_gemm, tables_of


@backend.kernel(
    "sparse_output_sites",
    needs=spconv,
    declines=declines_without_cuda,
    limits=[*GEOMETRY_LIMITS, HAS_ROWS],
    **after_triton(),
)
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    tables_of(geometry).pairs(prefers_implicit_gemm(geometry))
    return geometry.out_indices
