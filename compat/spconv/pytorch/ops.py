"""Output sizes. The raw pair functions of spconv are not offered."""

from compat._ops.sparse.output_sizes import get_conv_output_size, get_deconv_output_size
from compat.spconv.core import ConvAlgo

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size"]
