"""spconv 1's functions over tables of pairs, whose filters are `[*kernel_size, in, out]`.

Their tables and other arguments are those of `spconv.pytorch.ops`, except that a submanifold's
table counts all of its taps. `grid`, `use_hash` and `algo` are accepted and ignored.
"""

from collections.abc import Sequence

from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse import PerAxis, spconv_tables
from compat._ops.sparse.corner_boxes import suppress_by_score
from compat._ops.sparse.output_sizes import get_conv_output_size, get_deconv_output_size
from compat._ops.sparse.scatter_nd import scatter_pillars
from compat._ops.sparse.tap_tables import convolve_by_taps, gradients
from compat.spconv.core import ConvAlgo
from compat.spconv.pytorch.ops import indice_maxpool, indice_maxpool_backward

__all__ = [
    "ConvAlgo",
    "fused_indice_conv",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "indice_conv",
    "indice_conv_backward",
    "indice_maxpool",
    "indice_maxpool_backward",
    "nms",
    "pillar_scatter",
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
    use_hash: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a layer's output sites, its pairs `[2, taps, rows]` and each tap's count, as int32."""
    shape = tuple(map(int, spatial_shape))
    window = sparse.make_window(len(shape), ksize, stride, padding, dilation)
    where = indices, shape, batch_size, window
    if subm and spconv_tables.is_off_centre(window):
        return spconv_tables.off_centre_tables(*where)
    geometry = sparse.geometry_of_kind(*where, out_padding, subm, transpose)
    return spconv_tables.native_tables(geometry, halved=False)


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
    algo: int = 0,
) -> Tensor:
    """Convolve rows of features over a table of pairs, to `[num_activate_out, out_channels]`."""
    tables = indice_pairs, indice_pair_num, num_activate_out
    return fused_indice_conv(features, filters, None, *tables, inverse, subm)


def fused_indice_conv(
    features: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool,
    subm: bool,
) -> Tensor:
    """Convolve as `indice_conv` does, and add a `bias` of shape `[out_channels]`."""
    own_rows = len(features) if subm else None
    tables = spconv_tables.from_native(indice_pairs, indice_pair_num, own_rows)
    return convolve_by_taps(features, filters, bias, *tables, num_activate_out, inverse)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
    algo: int = 0,
) -> list[Tensor]:
    """Return the gradients of `indice_conv` for its features and its filters, given `out_bp`."""
    rest = indice_pairs, indice_pair_num, len(out_bp), inverse, subm
    return list(gradients(lambda x, w: indice_conv(x, w, *rest), out_bp, features, filters))


def nms(
    boxes: Tensor, scores: Tensor, pre_max_size: int, post_max_size: int, thresh: float, eps: float
) -> Tensor:
    """Return the int64 rows of the upright boxes that no better kept box suppresses, best first.

    Args:
        boxes: (x1, y1, x2, y2), as `[boxes, 4]`.
        scores: Each box's score, `[boxes]`.
        pre_max_size: If positive, only so many of the best boxes take part.
        post_max_size: If positive, the most rows to return.
        thresh: The least IoU that suppresses.
        eps: What is added to every width and height.
    """
    return suppress_by_score(boxes, scores, pre_max_size, post_max_size, thresh, eps)


def pillar_scatter(features: Tensor, coors: Tensor, shape: Tensor) -> Tensor:
    """Return a canvas of zeros with each pillar's features at its place.

    Args:
        features: The pillars' features, `[1, channels, pillars]`.
        coors: Each pillar's (sample, z, y, x), as `[1, 4, pillars]` of any dtype. z is not read.
        shape: The canvas's (samples, channels, height, width), as integers `[4]`.
    """
    return scatter_pillars(features, coors, [int(size) for size in shape])
