"""The part of cumm that spconv's users import."""

from compat.cumm import tensorview

__all__ = ["tensorview"]
