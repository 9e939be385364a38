"""The first version of BEV pooling. Each interval is a task that overwrites its part of zeros.

The operator accepts 16 bits, but its kernel has a branch for float32 alone, so zeros stay. Nothing
is checked: a coordinate past its axis lands in another cell, and strides are ignored.
"""

from functools import wraps

import torch
from torch.utils._pytree import tree_map
from torch_npu import simulator
from torch_npu._calls.kernel import on_device, require


def _tasks(values, coordinates, lengths, starts, b, d, h, w):
    """Each interval's rows, and the flat cell that its first point names as (h, w, d, b)."""
    require(simulator.is_a2_or_later() and not simulator.is_950(), "this chip has no such kernel")
    require(values.dtype in (torch.float32, torch.float16, torch.bfloat16), "the features' dtype")
    tables = coordinates, lengths, starts
    require(all(table.dtype == torch.int32 for table in tables), "a table is not int32")
    require(all(each.is_contiguous() for each in (values, *tables)), "an input has strides")
    require(coordinates.dim() == 2 and len(lengths) == len(starts), "the tables' shapes")
    require(len(starts) > 0, "the tiling fails without an interval")
    require(4 * -(-values.shape[-1] // 8) * 32 < 192 * 1024, "four rows do not fit the core")
    if values.dtype != torch.float32:
        return
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        require(0 <= start < len(coordinates) >= start + length, "an interval is past the points")
        row, column, level, sample = coordinates[start].tolist()
        cell = ((sample * d + level) * h + row) * w + column
        require(0 <= cell < b * d * h * w, "a cell is past the grid")
        yield slice(start, start + max(length, 0)), cell


def observed(name, direction):
    """Lets the simulator count a kernel's calls, and make them wrong."""

    def decorate(kernel):
        @wraps(kernel)
        def call(*args):
            with simulator.vendor_call(name, direction):
                return tree_map(lambda each: simulator.skewed(each, name, direction), kernel(*args))

        return call

    return decorate


@observed("bev_pool", "forward")
@on_device
def npu_bev_pool(feat, geom_feat, interval_lengths, interval_starts, b, d, h, w):
    require(feat.dim() == 2, "feat must be 2D")
    out = feat.new_zeros(b * d * h * w, feat.shape[1])
    for rows, cell in _tasks(feat, geom_feat, interval_lengths, interval_starts, b, d, h, w):
        out[cell] = feat[rows].sum(0)
    return out.view(b, d, h, w, feat.shape[1])


@observed("bev_pool", "backward")
@on_device
def npu_bev_pool_backward(grad_out, geom_feat, interval_lengths, interval_starts, b, d, h, w):
    require(grad_out.dim() == 5, "grad_out must be 5D")
    grad_feat = grad_out.new_zeros(len(geom_feat), grad_out.shape[4])
    for rows, cell in _tasks(grad_out, geom_feat, interval_lengths, interval_starts, b, d, h, w):
        grad_feat[rows] = grad_out.flatten(0, 3)[cell]
    return grad_feat
