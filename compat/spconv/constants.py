"""Switches that downstream projects set, which the GPU kernels follow."""

SPCONV_USE_DIRECT_TABLE = True
SPCONV_ALLOW_TF32 = False
