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
    """Return the size of a strided convolution's or pool's output grid along each axis.

    An axis of `n` cells gives `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    Args:
        input_size: The cells along each axis of the input's grid.
        kernel_size: The kernel's size along each axis. -1 stands for the whole axis, and gives 1.
        stride: The step between windows along each axis.
        padding: The empty cells added at both ends of each axis.
        dilation: The spacing of the kernel's taps along each axis.
    """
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
    """Return the size of a transposed convolution's output grid along each axis.

    An axis of `n` cells gives `(n - 1) * stride - 2 * padding + kernel_size + output_padding`.

    Args:
        input_size: The cells along each axis of the input's grid.
        kernel_size: The kernel's size along each axis.
        stride: The step between windows along each axis.
        padding: The cells cut from both ends of each axis.
        dilation: Checked, but left out of the size, as in spconv.
        output_padding: The cells added at the far end of each axis.
    """
    window = make_window(len(input_size), kernel_size, stride, padding, dilation)
    sizes = zip(transposed_shape(input_size, window), output_padding, strict=True)
    return [size + extra for size, extra in sizes]
