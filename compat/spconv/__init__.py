"""The APIs of spconv 2 and spconv 1, the library of sparse convolutions, on any device.

The layers and the sparse tensor of spconv 2 are in `compat.spconv.pytorch`. Those of spconv 1 are
here, as in that release, and have its layout of weights.
"""

import sys

from compat._ops.sparse.scatter_nd import scatter_nd
from compat._shared.spconv1.modules import RemoveGrid, ToDense
from compat.spconv import (
    constants,
    conv,
    core,
    identity,
    modules,
    ops,
    pool,
    pytorch,
    tables,
    utils,
)
from compat.spconv import functional as functional
from compat.spconv._probes import hide_from_probes
from compat.spconv._tensor import SparseConvTensor
from compat.spconv.conv import (
    SparseConv2d,
    SparseConv3d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from compat.spconv.core import ConvAlgo
from compat.spconv.identity import Identity
from compat.spconv.modules import SparseModule, SparseSequential
from compat.spconv.pool import SparseMaxPool2d, SparseMaxPool3d
from compat.spconv.tables import AddTable, ConcatTable, JoinTable

# The release whose API this is. Downstream projects parse it to choose their code paths.
__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [int(part) for part in __version__.split(".")]
"""The three numbers of `__version__`."""
__all__ = [
    "SPCONV_VERSION_NUMBERS",
    "AddTable",
    "ConcatTable",
    "ConvAlgo",
    "Identity",
    "JoinTable",
    "RemoveGrid",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "ToDense",
    "constants",
    "core",
    "ops",
    "pytorch",
    "scatter_nd",
    "utils",
]

for _module in (sys.modules[__name__], conv, functional, identity, modules, ops, pool, tables):
    hide_from_probes(_module)
hide_from_probes(utils, "VoxelGenerator", "VoxelGeneratorV2", "points_to_voxel")
