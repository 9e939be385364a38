"""The third version of BEV pooling. Each point is added to its cell atomically, in any order.

It takes float32 and int32 alone, and whole blocks of 8 channels. No rank is checked, and a rank is
multiplied by the channels in int32. With depths, a core keeps 80 rows in forward and 128 in
backward, beside 24 KB of ranks.
"""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import on_device, require

from .bev_pool import observed

_CORE_BYTES, _RANK_BYTES = 192 * 1024, 2 * 3 * 1024 * 4


def _rows(ranks, count, channels):
    require(ranks.dtype == torch.int32 and ranks.dim() == 1, "a table of ranks is not int32")
    require(len(ranks) > 0, "the tiling fails without a point")
    offsets = (ranks * channels).long()
    require(offsets.min() >= 0 and offsets.max() < count * channels, "a rank is past its tensor")
    return offsets // channels


def _factors(depth, feat, ranks_depth, ranks_feat, rows_in_core):
    """Each point's pixel, its place in `depth`, and the pixels' features as a matrix."""
    require(simulator.is_a2_or_later(), "this chip has no such kernel")
    require(feat.dtype == torch.float32, "feat must be float32")
    require(feat.dim() == (2 if depth is None else 5), "the channels are read from a fixed axis")
    channels, table = feat.shape[-1], feat.flatten(0, -2)
    require(channels % 8 == 0, "The channel of feature must be multiple of 8.")
    if depth is None:
        require(64 * (channels + 1) <= _CORE_BYTES - 10240, "the tiling fits no 8 rows in a core")
        return torch.arange(len(table)), None, table
    require(depth.dtype == torch.float32, "depth must be float32")
    require(rows_in_core * channels * 4 + _RANK_BYTES + 4096 <= _CORE_BYTES, "rows overflow a core")
    return _rows(ranks_feat, len(table), channels), _rows(ranks_depth, depth.numel(), 1), table


@observed("bev_pool_v3", "forward")
@on_device
def npu_bev_pool_v3(depth, feat, ranks_depth, ranks_feat, ranks_bev, b, d, h, w):
    pixels, places, table = _factors(depth, feat, ranks_depth, ranks_feat, 80)
    terms = table[pixels] if depth is None else table[pixels] * depth.flatten()[places, None]
    out = feat.new_zeros(b * d * h * w, table.shape[1])
    out.index_add_(0, _rows(ranks_bev, *out.shape).flip(0), terms.flip(0))
    return out.view(b, d, h, w, -1)


@observed("bev_pool_v3", "backward")
@on_device
def npu_bev_pool_v3_backward(grad_out, depth, feat, ranks_depth, ranks_feat, ranks_bev):
    pixels, places, table = _factors(depth, feat, ranks_depth, ranks_feat, 128)
    require(grad_out.dtype == torch.float32, "grad_out must be float32")
    cells = grad_out.reshape(-1, table.shape[1])
    grads = cells[_rows(ranks_bev, *cells.shape)]
    if depth is None:
        return None, grads
    dots = (grads * table[pixels]).sum(1)
    grad_depth = depth.new_zeros(depth.numel()).index_add_(0, places, dots)
    terms = grads * depth.flatten()[places, None]
    grad_feat = table.new_zeros(table.shape).index_add_(0, pixels, terms)
    return grad_depth.view(depth.shape), grad_feat.view(feat.shape)
