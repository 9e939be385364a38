"""The Triton code. Names with a leading underscore are helpers, and the others are kernels.

Offsets are 64-bit. A size that changes with each input is never a constant. Triton turns an
integer argument of 1 into a Python int, so no kernel calls a method on one.
"""
