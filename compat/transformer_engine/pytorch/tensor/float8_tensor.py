"""Placeholders for `Float8Tensor` and `Float8Quantizer`, which are not offered.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names

__getattr__ = missing_names(__name__, "Float8Quantizer Float8Tensor")
