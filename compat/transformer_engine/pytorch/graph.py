"""Placeholders for the functions that capture layers in CUDA graphs, which are not offered.

They are `make_graphed_callables`, `restore_fp8_tensors`, `save_fp8_tensors`, `set_capture_end` and
`set_capture_start`. Each can be imported, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names

__getattr__ = missing_names(
    __name__,
    "make_graphed_callables restore_fp8_tensors save_fp8_tensors set_capture_end set_capture_start",
)
