"""The part of cumm that spconv's users import, which is the array type in `tensorview`."""

from compat.cumm import tensorview

__all__ = ["tensorview"]
