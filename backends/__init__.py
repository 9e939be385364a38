"""The kernels, one package a backend, and the class with which other packages add a backend."""

from compat.backends._backend import Backend, Kernel

__all__ = ["Backend", "Kernel"]
