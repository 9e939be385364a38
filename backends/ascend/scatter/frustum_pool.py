"""The pooling of a frustum's points, through the two kernels behind mx_driving's `bev_pool_v3`.

Those of `bev_pool_v2` are passed over: their backward gives only one depth of each pixel a
gradient. Those of `npu_voxel_pooling_train` stop the core twice for every point.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat.backends._shared.layout import added, joined, padded_to, pieces, trimmed_to
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

# The backward kernel keeps 128 rows in its core's 192 KB, and rows move in blocks of 8 floats.
_MOST_CHANNELS, _BLOCK = 256, 8
# The kernels drop no point. These cells share the dropped ones, so that no row takes all the adds.
_SPARE_CELLS = 1024


def _offsets(rows: int, values: Tensor) -> int:
    """Return the most that a kernel can reach, as it multiplies a rank by the channels in int32."""
    return rows * min(values.shape[1] + -values.shape[1] % _BLOCK, _MOST_CHANNELS)


_LIMITS = [RECENT_CHIP, NO_EMPTY_TENSOR]
_VALUES = "values in a table's 256 channels"


@backend.kernel(
    "frustum_pool",
    needs=mx_driving,
    declines=declines_without("_C.npu_bev_pool_v3"),
    limits=[
        *_LIMITS,
        under_2_31(_VALUES, lambda feat, count: _offsets(max(len(feat), count), feat)),
    ],
)
def frustum_pool(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    count: int,
) -> Tensor:
    ranks = ranks_depth, ranks_feat, ranks_bev
    sums = [
        differentiable(
            lambda weights, rows: _pool(rows, weights, ranks, count),
            lambda grad, weights, rows: _unpool(grad, rows, weights, ranks),
            depth,
            piece,
        )
        for piece in _pieces(feat)
    ]
    return _whole(sums, feat)


@backend.kernel(
    "frustum_unpool",
    needs=mx_driving,
    declines=declines_without("_C.npu_bev_pool_v3_backward"),
    limits=[
        *_LIMITS,
        under_2_31(_VALUES, lambda pooled, feat: _offsets(max(len(feat), len(pooled)), feat)),
    ],
)
def frustum_unpool(
    pooled: Tensor,
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
) -> tuple[Tensor, Tensor]:
    parts = [
        _unpool(grad, rows, depth, (ranks_depth, ranks_feat, ranks_bev))
        for grad, rows in zip(_pieces(pooled), _pieces(feat), strict=True)
    ]
    return added([each for each, _ in parts]), _whole([each for _, each in parts], feat)


@backend.kernel(
    "voxel_pool",
    needs=mx_driving,
    declines=declines_without("_C.npu_bev_pool_v3"),
    limits=[
        *_LIMITS,
        under_2_31(_VALUES, lambda features, count: _offsets(count + _SPARE_CELLS, features)),
    ],
)
def voxel_pool(features: Tensor, cells: Tensor, count: int) -> Tensor:
    spares = torch.arange(len(cells), dtype=cells.dtype, device=cells.device) & (_SPARE_CELLS - 1)
    cells = torch.where(cells < 0, spares + count, cells)
    sums = [
        differentiable(
            lambda rows: _pool_rows(rows, cells, count + _SPARE_CELLS),
            # The vendor's backward wants the features, which it does not read.
            lambda grad: [grad.index_select(0, cells)],
            piece,
            keeps_inputs=False,
        )[:count]
        for piece in _pieces(features)
    ]
    return _whole(sums, features)


def _pieces(values: Tensor) -> Sequence[Tensor]:
    return pieces(padded_to(_BLOCK, values.float()), _MOST_CHANNELS, 1)


def _whole(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    """Undo `_pieces`."""
    return trimmed_to(like.shape[1], joined(parts, 1)).to(like.dtype)


def _with_five_axes(rows: Tensor) -> Tensor:
    """Return `[1, 1, 1, rows, channels]`. With depths, the kernels take axis 4 for the channels."""
    return rows[None, None, None]


@on_its_device
def _pool(rows: Tensor, depth: Tensor, ranks: Sequence[Tensor], count: int) -> Tensor:
    pool = mx_driving[""]._C.npu_bev_pool_v3
    sums: Tensor = pool(depth, _with_five_axes(rows), *ranks, 1, 1, 1, count)
    return sums.flatten(0, 3).detach()


@on_its_device
def _unpool(
    grad: Tensor, rows: Tensor, depth: Tensor, ranks: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    depth_grad, rows_grad = mx_driving[""]._C.npu_bev_pool_v3_backward(
        _with_five_axes(grad), depth, _with_five_axes(rows), *ranks
    )
    return depth_grad, rows_grad.flatten(0, 3)


@on_its_device
def _pool_rows(rows: Tensor, cells: Tensor, count: int) -> Tensor:
    sums: Tensor = mx_driving[""]._C.npu_bev_pool_v3(None, rows, None, None, cells, 1, 1, 1, count)
    return sums.flatten(0, 3).detach()
