"""A layer's output size, as spconv and mmcv both offer it."""

from collections.abc import Sequence

from compat._ops.sparse.geometry import make_window, strided_shape, transposed_shape
from compat.backends.geometry import Window


def get_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """A kernel size of -1 stands for the whole axis, and gives 1."""
    window = Window(tuple(kernel_size), tuple(stride), tuple(padding), tuple(dilation))
    sizes = zip(strided_shape(input_size, window), kernel_size, strict=True)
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
    window = make_window(len(input_size), kernel_size, stride, padding, dilation)
    sizes = zip(transposed_shape(input_size, window), output_padding, strict=True)
    return [size + extra for size, extra in sizes]
