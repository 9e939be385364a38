"""Functions that find a layer's pairs, and that convolve and pool over them.

A pair joins an input row to an output row through one tap of the kernel. Taps are in the order of
the flattened kernel. The layers do not need these tables, and are faster.

Every function works on any device. Those that compute features also have gradients. `timer`,
`alloc`, `direct_table`, `fp32_accum`, `act_beta` and the masks are accepted and ignored.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import spconv_tables, tap_tables
from compat._ops.sparse.activation import activate
from compat._ops.sparse.output_sizes import get_conv_output_size, get_deconv_output_size
from compat._ops.sparse.spconv_tables import from_native, from_partners
from compat.spconv.core import ConvAlgo

__all__ = [
    "ConvAlgo",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "get_indice_pairs_implicit_gemm",
    "global_pool_rearrange",
    "implicit_gemm",
    "implicit_gemm_backward",
    "indice_avgpool_implicit_gemm",
    "indice_avgpool_implicit_gemm_backward",
    "indice_conv",
    "indice_conv_backward",
    "indice_maxpool",
    "indice_maxpool_backward",
    "indice_maxpool_implicit_gemm",
    "indice_maxpool_implicit_gemm_backward",
    "maximum_value_int_",
]


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    algo: ConvAlgo,
    ksize: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    out_padding: Sequence[int],
    subm: bool = False,
    transpose: bool = False,
    num_out_act_bound: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Find a layer's output sites, and list the pairs of each tap.

    Args:
        indices: The input sites, as integers `[rows, 1 + axes]`.
        batch_size: The number of samples.
        spatial_shape: The number of cells along each axis of the input's grid.
        algo: Accepted and ignored.
        ksize: The kernel's size along each axis, which must be odd with `subm`.
        stride: The step between windows. It is ignored with `subm`.
        padding: The empty cells added at both ends of each axis. It is ignored with `subm`.
        dilation: The spacing of the kernel's taps.
        out_padding: The cells added at the far end of the output. Only `transpose` uses it.
        subm: Whether the outputs lie at the input's sites. It wins over `transpose`.
        transpose: Whether each input spreads over a window of a finer grid.
        num_out_act_bound: Accepted and ignored, as in spconv.

    Returns:
        out_indices: The output sites, as int32 `[output rows, 1 + axes]`. New ones are sorted.
        indice_pairs: The input rows and then the output rows, as int32 `[2, taps, rows]` padded
            with -1.
        indice_pair_num: The count of each tap's pairs, as int32 `[taps]`. With `subm` it is 0 from
            the middle tap on, as in spconv. That tap joins each row to itself, and each later one
            has the count of its mirror image.
    """
    window = sparse.make_window(len(spatial_shape), ksize, stride, padding, dilation)
    where = indices, spatial_shape, batch_size, window
    geometry = sparse.geometry_of_kind(*where, out_padding, subm, transpose)
    return spconv_tables.native_tables(geometry, halved=True)


def get_indice_pairs_implicit_gemm(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    algo: ConvAlgo,
    ksize: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    out_padding: Sequence[int],
    subm: bool = False,
    transpose: bool = False,
    is_train: bool = True,
    alloc: Any = None,
    timer: Any = None,
    num_out_act_bound: int = -1,
    direct_table: bool = True,
    do_sort: bool = True,
) -> tuple[Any, ...]:
    """Find a layer's output sites, and each row's partner through each tap.

    The first arguments are those of `get_indice_pairs`, but `ConvAlgo.MaskSplitImplicitGemm` splits
    the taps into two parts, where any other `algo` has one. A positive `num_out_act_bound` keeps
    only the first so many new sites. Without `is_train` the backward tables are empty, and without
    `do_sort` the masks stay in the rows' order. A table holds only one of the rows that share a
    site.

    Returns:
        out_indices: The output sites, as int32 `[output rows, 1 + axes]`. New ones are sorted.
        num_inds_per_loc: The count of each tap's pairs, as int32 `[taps]`.
        pair_fwd: The input row that each output row reads, or -1, as int32 `[taps, output rows]`.
        pair_bwd: The output row that each input row feeds, or -1, as int32 `[taps, rows]`.
        pair_mask_fwd_splits: For each part, the output rows' masks in rising order, as int32
            `[output rows, words]`. Bit `t % 32` of word `t // 32` says that tap `t` has a partner.
        pair_mask_bwd_splits: The same for the input rows. It is an empty list with `subm`.
        mask_argsort_fwd_splits: For each part, the row of each of its masks, `[output rows]`.
        mask_argsort_bwd_splits: The same for the input rows. It is an empty list with `subm`.
        masks: For each part, the bits of its taps, as a NumPy uint32 `[1]`.
    """
    window = sparse.make_window(len(spatial_shape), ksize, stride, padding, dilation)
    where = indices, spatial_shape, batch_size, window
    geometry = sparse.geometry_of_kind(*where, out_padding, subm, transpose)
    split = algo == ConvAlgo.MaskSplitImplicitGemm
    return tuple(spconv_tables.masked_tables(geometry, split, is_train, num_out_act_bound, do_sort))


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
    algo: ConvAlgo = ConvAlgo.Native,
    timer: Any = None,
    bias: Tensor | None = None,
    act_alpha: float = 0.0,
    act_beta: float = 0.0,
    act_type: Any = None,
) -> Tensor:
    """Convolve rows of features over the tables of `get_indice_pairs`.

    Args:
        features: The input rows, `[rows, in_channels]`.
        filters: The weight, `[out_channels, *kernel_size, in_channels]`.
        indice_pairs: The integer pairs, `[2, taps, pairs]`.
        indice_pair_num: The integer count of each tap's pairs, `[taps]`.
        num_activate_out: The number of output rows.
        inverse: Whether each pair leads from its output row to its input row.
        subm: Whether the tables are those of a submanifold, which count only half of the taps.
        algo: Accepted and ignored.
        timer: Accepted and ignored.
        bias: A tensor `[out_channels]` to add.
        act_alpha: The slope of a leaky ReLU.
        act_beta: Accepted and ignored.
        act_type: The `cumm.tensorview.gemm.Activation` to apply last.

    Returns:
        The output rows, `[num_activate_out, out_channels]`, in the features' dtype or autocast's.
    """
    own_rows = len(features) if subm else None
    tables = from_native(indice_pairs, indice_pair_num, own_rows, halved=True)
    filters = spconv_tables.outputs_last(filters)
    output = tap_tables.convolve_by_taps(
        features, filters, bias, *tables, num_activate_out, inverse
    )
    return activate(output, act_type, act_alpha)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
    algo: ConvAlgo = ConvAlgo.Native,
    timer: Any = None,
) -> tuple[Tensor, ...]:
    """Return the gradients of `indice_conv` for its features and its filters.

    `out_bp` is the gradient of its output, `[output rows, out_channels]`.
    """
    rest = indice_pairs, indice_pair_num, len(out_bp), inverse, subm
    return tap_tables.gradients(lambda x, w: indice_conv(x, w, *rest), out_bp, features, filters)


def implicit_gemm(
    features: Tensor,
    filters: Tensor,
    pair_fwd: Tensor,
    pair_mask_fwd_splits: Sequence[Tensor],
    mask_argsort_fwd_splits: Sequence[Tensor],
    num_activate_out: int,
    masks: Sequence[Any],
    is_train: bool,
    is_subm: bool,
    timer: Any = None,
    fp32_accum: bool | None = None,
    bias: Tensor | None = None,
    act_alpha: float = 0.0,
    act_beta: float = 0.0,
    act_type: Any = None,
    output_scale: float = 1.0,
    scale: Tensor | None = None,
    output_add: Tensor | None = None,
    output_add_scale: float = 0.0,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor, int]:
    """Convolve rows of features over `pair_fwd` of `get_indice_pairs_implicit_gemm`.

    That table is `[taps, num_activate_out]`. The arguments that `indice_conv` has mean the same.

    Returns:
        out_features: The output rows, `[num_activate_out, out_channels]`, in `output_dtype` if
            that is given.
        mask_output_fwd: An empty tensor, since the backward pass needs no masks.
        mask_width: -1, for the same reason.

    Raises:
        NotImplementedError: If any argument from `output_scale` to `output_add_scale` is set.
    """
    if output_scale != 1 or scale is not None or output_add is not None or output_add_scale:
        raise NotImplementedError(
            "output_scale, scale, output_add and output_add_scale are for int8, "
            "which compat does not offer"
        )
    tables = from_partners("pair_fwd", pair_fwd, num_activate_out)
    filters = spconv_tables.outputs_last(filters)
    output = tap_tables.convolve_by_taps(features, filters, bias, *tables, num_activate_out, False)
    output = activate(output, act_type, act_alpha)
    return output.to(output_dtype or output.dtype), torch.empty(0), -1


def implicit_gemm_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    pair_fwd: Tensor,
    pair_bwd: Tensor,
    pair_mask_fwd_splits: Sequence[Tensor],
    pair_mask_bwd_splits: Sequence[Tensor],
    mask_argsort_fwd_splits: Sequence[Tensor],
    mask_argsort_bwd_splits: Sequence[Tensor],
    mask_output_fwd: Tensor | None,
    masks: Sequence[Any],
    mask_width: int,
    is_subm: bool,
    timer: Any = None,
    fp32_accum: bool | None = None,
) -> tuple[Tensor, ...]:
    """Return the gradients of `implicit_gemm` for its features and its filters.

    `out_bp` is the gradient of its output. Of the tables, only `pair_fwd` is read.
    """
    rest = pair_fwd, (), (), len(out_bp), (), True, is_subm
    return tap_tables.gradients(
        lambda x, w: implicit_gemm(x, w, *rest)[0], out_bp, features, filters
    )


def indice_maxpool(
    features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int
) -> Tensor:
    """Return for each output row the largest of 0 and the input rows paired with it.

    The arguments are those of `indice_conv`, and the result is `[num_activate_out, channels]`.
    Every input that equals its result gets the whole gradient.
    """
    tables = from_native(indice_pairs, indice_pair_num)
    return tap_tables.max_pool_by_taps(features, *tables, num_activate_out)


def indice_maxpool_backward(
    features: Tensor,
    out_features: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
) -> Tensor:
    """Return the gradient of `indice_maxpool` for its features, given `out_bp` for its result."""
    rest = indice_pairs, indice_pair_num, len(out_features)
    return tap_tables.gradients(lambda x: indice_maxpool(x, *rest), out_bp, features)[0]


def indice_maxpool_implicit_gemm(
    features: Tensor, indice_pairs: Tensor, num_activate_out: int
) -> Tensor:
    """Pool as `indice_maxpool` does, over the table `pair_fwd`, which is `indice_pairs`."""
    tables = from_partners("indice_pairs", indice_pairs, num_activate_out)
    return tap_tables.max_pool_by_taps(features, *tables, num_activate_out)


def indice_maxpool_implicit_gemm_backward(
    features: Tensor, out_features: Tensor, out_bp: Tensor, indice_pairs: Tensor
) -> Tensor:
    """Return the gradient of `indice_maxpool_implicit_gemm`. Here `indice_pairs` is `pair_bwd`."""
    table, counts = from_partners("indice_pairs", indice_pairs, len(features))
    forward_table, rows = table.flip(1), len(out_features)
    pool = partial(tap_tables.max_pool_by_taps, table=forward_table, counts=counts, rows=rows)
    return tap_tables.gradients(pool, out_bp, features)[0]


def indice_avgpool_implicit_gemm(
    features: Tensor, indice_pairs: Tensor, num_activate_out: int, calc_count: bool
) -> tuple[Tensor, Tensor]:
    """Average for each output row the input rows that `pair_fwd` gives it.

    `indice_pairs` is that table.

    Returns:
        out_features: The means, `[num_activate_out, channels]`.
        count_out: The rows in each mean as int32, or an empty tensor without `calc_count`.
    """
    tables = from_partners("indice_pairs", indice_pairs, num_activate_out)
    means, counts = tap_tables.avg_pool_by_taps(features, *tables, num_activate_out)
    return means, counts if calc_count else torch.empty(0)


def indice_avgpool_implicit_gemm_backward(
    out_bp: Tensor, indice_pairs: Tensor, count_out: Tensor
) -> Tensor:
    """Return the gradient of `indice_avgpool_implicit_gemm`. Here `indice_pairs` is `pair_bwd`."""
    tables = from_partners("indice_pairs", indice_pairs, "rows")
    return tap_tables.share_by_taps(out_bp, count_out, *tables, indice_pairs.shape[1])


def global_pool_rearrange(coords: Tensor, batch_size: int) -> tuple[Tensor, Tensor]:
    """List the rows of each sample, given their sites `[rows, 1 + axes]`.

    Returns:
        out_indices: Each sample's rows in order, as int32 `[batch_size, rows]` padded with -1.
        counts: The number of each sample's rows, as int32 `[batch_size]`.
    """
    return spconv_tables.rows_by_sample(coords, batch_size)


def maximum_value_int_(ten: Tensor, value: int) -> None:
    """Raise each element of an integer tensor to at least `value`, in place."""
    ten.clamp_(min=value)
