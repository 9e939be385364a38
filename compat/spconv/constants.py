"""Switches that a program may assign to, and facts that custom layers read."""

import os

SPCONV_USE_DIRECT_TABLE = True
"""Whether an installed spconv may use its direct table to find a strided layer's outputs."""
SPCONV_ALLOW_TF32 = False
"""Whether GPU kernels may multiply float32 in TF32, even where torch's own switch is off."""
SAVED_WEIGHT_LAYOUT = os.getenv("SPCONV_SAVED_WEIGHT_LAYOUT", "")
"""The layout of the weights that the layers of `spconv.pytorch` load, if it is not their own.

`"RSCK"` is spconv 1's `[*kernel, in, out]`, and `"RSKC"` is `[*kernel, out, in]`.
"""
SPCONV_DEBUG_SAVE_PATH = os.getenv("SPCONV_DEBUG_SAVE_PATH", "")
"""The file that `debug_utils.spconv_save_debug_data` writes."""
ALL_WEIGHT_IS_KRSC = True
"""The fact that each weight in `spconv.pytorch` is `[out, *kernel, in]`, whatever its algorithm."""
FILTER_HWIO = False
"""The fact that no weight in `spconv.pytorch` has the layout of spconv 1."""
