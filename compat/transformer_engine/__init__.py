"""Transformer Engine's layers and FP8 recipes, on any device.

The layers are in `pytorch`, and the recipes in `common.recipe`.
"""

from compat.transformer_engine import common, pytorch

__all__ = ["common", "pytorch"]
__version__ = "2.20.0"  # The release whose API this follows. Megatron chooses its calls by it.
