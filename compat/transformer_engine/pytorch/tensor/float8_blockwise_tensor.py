"""Placeholders for `Float8BlockwiseQTensor` and `Float8BlockQuantizer`, which are not offered.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names

__getattr__ = missing_names(__name__, "Float8BlockQuantizer Float8BlockwiseQTensor")
