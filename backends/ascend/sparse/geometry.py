"""A strided window's output sites, by the calls that start mx_driving's convolution."""

from torch import Tensor

from compat.backends.ascend import backend
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.sparse._limits import HAS_OUTPUTS, POOL_LIMITS
from compat.backends.ascend.sparse._tables import declines_without_tables, tables_of
from compat.backends.geometry import Geometry


@backend.kernel(
    "sparse_output_sites",
    needs=mx_driving,
    declines=declines_without_tables,
    limits=[*POOL_LIMITS, HAS_OUTPUTS],
)
@on_its_device
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    tables = tables_of(geometry)
    return tables.on_own_axes(tables.find_pairs(tables.indices)[1])
