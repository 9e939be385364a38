"""Strided pools and their sites. The vendor has no pool, but its convolution's tables serve."""

import torch
from torch import Tensor

from compat.backends.ascend import backend
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.sparse._tables import (
    tables_of,
)
from compat.backends.ascend.sparse._windows import LIMITS, window_declines
from compat.backends.geometry import Geometry


@backend.kernel(
    "sparse_output_sites",
    declines=window_declines,
    needs=mx_driving,
    dtypes=[torch.int32],
    limits=LIMITS,
)
@on_its_device
def sparse_output_sites(indices: Tensor, geometry: Geometry) -> Tensor:
    tables = tables_of(geometry)
    return tables.on_own_axes(tables.find_pairs(tables.indices)[1])
