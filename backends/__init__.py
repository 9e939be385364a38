"""The kernels, one package a backend, and the classes with which other packages add a backend.

These classes and `geometry` are public. The backends' own packages are not.
"""

from compat.backends._backend import Backend, Kernel
from compat.backends._limit import Limit
from compat.backends._vendor import Library

__all__ = ["Backend", "Kernel", "Library", "Limit"]
