"""Output sizes. The raw pair functions of spconv are not offered."""

from collections.abc import Sequence

from compat._ops import sparse
from compat.spconv.core import ConvAlgo

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size"]


def get_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """A kernel size of -1 stands for the whole axis, and gives 1."""
    window = sparse.Window(tuple(kernel_size), tuple(stride), tuple(padding), tuple(dilation))
    sizes = zip(sparse.strided_shape(input_size, window), kernel_size, strict=True)
    return [1 if kernel == -1 else size for size, kernel in sizes]


def get_deconv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> list[int]:
    """As in spconv, dilation does not count."""
    window = sparse.make_window(len(input_size), kernel_size, stride, padding, dilation)
    sizes = zip(sparse.transposed_shape(input_size, window), output_padding, strict=True)
    return [size + extra for size, extra in sizes]
