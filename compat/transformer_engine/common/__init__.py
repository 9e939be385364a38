"""The part of Transformer Engine that no framework owns, which here is the FP8 recipes."""

from compat.transformer_engine.common import recipe

__all__ = ["recipe"]
