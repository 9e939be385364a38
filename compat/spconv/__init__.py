"""The API of spconv 2, the library of sparse convolutions, on any device.

The layers and the sparse tensor are in `compat.spconv.pytorch`.
"""

from compat.spconv import constants, core, pytorch, utils
from compat.spconv.core import ConvAlgo

# The release whose API this is. Downstream projects parse it to choose their code paths.
__version__ = "2.3.8"
__all__ = ["ConvAlgo", "constants", "core", "pytorch", "utils"]
