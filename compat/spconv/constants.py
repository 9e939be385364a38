"""Switches that a program may assign to, and that only GPU kernels follow.

A layer reads them each time that it finds the neighbours of its sites.
"""

SPCONV_USE_DIRECT_TABLE = True
"""Whether an installed spconv may use its direct table to find a strided layer's outputs."""
SPCONV_ALLOW_TF32 = False
"""Whether GPU kernels may multiply float32 in TF32, even where torch's own switch is off."""
