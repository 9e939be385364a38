"""The path by which pickles of release 0.1.0 name the value of an `indice_key`."""

from compat._shared.spconv1.placement import Placement

__all__ = ["Placement"]
