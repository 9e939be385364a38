"""The kernels, one package a backend, and the `Backend` class that other packages use to add one."""

from compat.backends._backend import Backend, Kernel

__all__ = ["Backend", "Kernel"]
