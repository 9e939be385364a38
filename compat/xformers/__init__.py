"""The API of xformers' attention, on any device and in any floating dtype. It is all in `ops`."""

from compat.xformers import ops

__all__ = ["ops"]
__version__ = "0.0.35"  # The release whose API this follows.
