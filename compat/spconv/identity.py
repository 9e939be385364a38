"""spconv 1's layer that changes nothing."""

from compat.spconv.pytorch.identity import Identity

__all__ = ["Identity"]
