"""Sparse convolution and pooling over explicit tables of pairs.

A pair joins an input row to an output row through one tap of the kernel. The layers do not need
these tables, and are faster.
"""

from collections.abc import Sequence

from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import PerAxis
from compat._ops.sparse.output_sizes import get_conv_output_size, get_deconv_output_size
from compat._ops.sparse.tap_tables import convolve_by_taps, gradients, max_pool_by_taps, tap_tables

__all__ = [
    "fused_indice_conv",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "indice_conv",
    "indice_conv_backward",
    "indice_maxpool",
    "indice_maxpool_backward",
]


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    ksize: PerAxis = 3,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    out_padding: PerAxis = 0,
    subm: bool = False,
    transpose: bool = False,
    grid: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Find a layer's output sites, and the input and output rows that each kernel tap joins.

    Each size is one int for all axes or one for each, and counts cells.

    Args:
        indices: The input sites, as integers `[rows, 1 + axes]`. Column 0 is the sample, and the
            others follow `spatial_shape`.
        batch_size: The number of samples.
        spatial_shape: The number of cells along each axis of the input's grid.
        ksize: The kernel's size.
        stride: The step between windows. It is ignored with `subm`.
        padding: The empty cells added at both ends of an axis. It is ignored with `subm`.
        dilation: The spacing of the kernel's taps.
        out_padding: The cells added at the far end of the output. Only `transpose` uses it.
        subm: Whether the outputs lie at the input's sites. It wins over `transpose`.
        transpose: Whether each input spreads over a window of a finer grid.
        grid: Accepted and ignored.

    Returns:
        out_indices: The output sites, as int32 `[output rows, 1 + axes]`. New ones are sorted.
        indice_pairs: For each tap, its input rows and then its output rows, as int32
            `[taps, 2, rows]` padded with -1. Taps are in the order of the flattened kernel.
        indice_pair_num: The count of each tap's pairs, as int32 `[taps]`.
    """
    window = sparse.make_window(len(spatial_shape), ksize, stride, padding, dilation)
    where = indices, spatial_shape, batch_size, sparse.odd_window(window) if subm else window
    return tap_tables(sparse.geometry_of_kind(*where, out_padding, subm, transpose), window.size)


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
) -> Tensor:
    """Convolve rows of features over a table of pairs, without a bias.

    `features` and `filters` get gradients.

    Args:
        features: The input rows, `[rows, in_channels]`.
        filters: The weight, `[*kernel_size, in_channels, out_channels]`.
        indice_pairs: The integer pairs from `get_indice_pairs`, `[taps, 2, pairs]`.
        indice_pair_num: The integer count of each tap's pairs, `[taps]`.
        num_activate_out: The number of output rows.
        inverse: Whether each pair leads from its output row to its input row.
        subm: Accepted and ignored, since the pairs say all.

    Returns:
        The output rows, `[num_activate_out, out_channels]`, in the features' dtype or autocast's.
    """
    tables = indice_pairs, indice_pair_num, num_activate_out
    return convolve_by_taps(features, filters, None, *tables, inverse)


def fused_indice_conv(
    features: Tensor,
    filters: Tensor,
    bias: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool,
    subm: bool,
) -> Tensor:
    """Convolve rows of features over a table of pairs, and add a bias.

    `bias` is `[out_channels]`, and gets a gradient. The other arguments and the result are those of
    `indice_conv`.
    """
    tables = indice_pairs, indice_pair_num, num_activate_out
    return convolve_by_taps(features, filters, bias, *tables, inverse)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
) -> list[Tensor]:
    """Return the gradients of `indice_conv` for its features and its filters.

    Args:
        features: The input rows, `[rows, in_channels]`.
        filters: The weight, `[*kernel_size, in_channels, out_channels]`.
        out_bp: The gradient of the output, `[output rows, out_channels]`.
        indice_pairs: The integer pairs from `get_indice_pairs`, `[taps, 2, pairs]`.
        indice_pair_num: The integer count of each tap's pairs, `[taps]`.
        inverse: Whether each pair leads from its output row to its input row.
        subm: Accepted and ignored.

    Returns:
        A list of two gradients, with the shapes of `features` and of `filters`.
    """
    rest = indice_pairs, indice_pair_num, len(out_bp), inverse
    return list(gradients(lambda x, w: indice_conv(x, w, *rest), out_bp, features, filters))


def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    """Return for each output row the largest of 0 and the input rows paired with it.

    Every input that equals its result gets the whole gradient.

    Args:
        features: The input rows, `[rows, channels]`.
        indice_pairs: The integer pairs from `get_indice_pairs`, `[taps, 2, pairs]`.
        indice_pair_num: The integer count of each tap's pairs, `[taps]`.
        num_activate_out: The number of output rows.

    Returns:
        The pooled rows, `[num_activate_out, channels]`.
    """
    return max_pool_by_taps(features, indice_pairs, indice_pair_num, num_activate_out)


def indice_maxpool_backward(
    features: Tensor,
    out_features: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
) -> Tensor:
    """Return the gradient of `indice_maxpool` for its features.

    Args:
        features: The input rows, `[rows, channels]`.
        out_features: The pool's result, `[output rows, channels]`. Only its length is read.
        out_bp: The gradient of that result, in the same shape.
        indice_pairs: The integer pairs from `get_indice_pairs`, `[taps, 2, pairs]`.
        indice_pair_num: The integer count of each tap's pairs, `[taps]`.

    Returns:
        The gradient, `[rows, channels]`.
    """
    rest = indice_pairs, indice_pair_num, len(out_features)
    return gradients(lambda x: indice_maxpool(x, *rest), out_bp, features)[0]
