"""Functions that give a layer's output size. spconv's raw pair functions are not offered."""

from compat._ops.sparse.output_sizes import get_conv_output_size, get_deconv_output_size
from compat.spconv.core import ConvAlgo

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size"]
