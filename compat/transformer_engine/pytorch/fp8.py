"""The older import path of `quantization`, with the same names."""

from compat.transformer_engine.pytorch.quantization import *  # noqa: F403
from compat.transformer_engine.pytorch.quantization import __all__ as __all__
