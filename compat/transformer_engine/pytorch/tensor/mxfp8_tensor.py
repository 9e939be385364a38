"""Placeholders for `MXFP8Tensor` and `MXFP8Quantizer`, which are not offered.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names

__getattr__ = missing_names(__name__, "MXFP8Quantizer MXFP8Tensor")
