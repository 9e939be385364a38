"""The kernels, one package a backend, and the class with which other packages add a backend."""

from compat.backends._backend import Backend, Kernel
from compat.backends._vendor import Library

__all__ = ["Backend", "Kernel", "Library"]
