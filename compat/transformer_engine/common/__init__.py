from compat.transformer_engine.common import recipe

__all__ = ["recipe"]
