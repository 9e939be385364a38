"""Strided convolution and its inverse. Pair p joins input row p // K and kernel cell p % K."""

import math

import torch
from torch_npu._calls.kernel import on_device, require

from . import sparse

LONGEST_KERNEL_SIDE = 3  # The manual's. The vendor's own tests also use 5.
DECODED_IN = torch.float32  # Backward divides a pair's number by K in this.


@on_device
def npu_sparse_conv3d(indices, kernel_size, stride, padding, out_channels, out_shape, batch_size):
    """Each pair's output cell, and that cell's number in the grid; 0 and -1 where it has none."""
    sparse.check_indices(indices)
    sparse.check_sizes(kernel_size, stride, padding, out_shape)
    require(out_channels % 8 == 0 and out_channels <= 1024, f"Cout is {out_channels}")
    require(max(kernel_size) <= LONGEST_KERNEL_SIDE, f"strided kernel {kernel_size}")
    require(batch_size * math.prod(out_shape) <= 2**30, "the output grid has over 2^30 cells")
    stride, padding, shape = (torch.tensor(each) for each in (stride, padding, out_shape))
    reach = indices[:, None, 1:] + padding - sparse.kernel_cells(kernel_size)
    cell = reach // stride
    lands = ((reach % stride == 0) & (cell >= 0) & (cell < shape)).all(-1).flatten()
    cell = torch.cat([indices[:, None, :1].expand(-1, cell.shape[1], 1), cell], -1).flatten(0, 1)
    batch, z, y, x = cell.unbind(1)
    number = ((batch * shape[0] + z) * shape[1] + y) * shape[2] + x
    return torch.where(lands[:, None], cell, 0).int(), torch.where(lands, number, -1).int()


@on_device
def unique_voxel(numbers):
    """The count of distinct numbers that are not negative, those numbers, where each starts in
    sorted order, that order, and each one's first place in the input."""
    ordered, order = numbers.sort(stable=True)
    starts = ((ordered >= 0) & (ordered.diff(prepend=ordered[:1] - 1) != 0)).nonzero()[:, 0]
    return len(starts), ordered[starts], starts.int(), order.int(), order[starts].int()


@on_device
def npu_sparse_matmul(features, weight, starts, order, cells):
    sparse.check_operands(features, weight)
    pairs = _pairs(starts, order, weight.shape[:3].numel())
    require(len(order) == len(features) * weight.shape[:3].numel(), "the tables do not fit")
    require(cells.dtype == torch.int32 and cells.shape == (len(order), 4), "outidx_pair's layout")
    out = sparse.convolve(features, weight, _last_of_each_tap(pairs), len(starts) - 1)
    return out, torch.zeros(len(out), 8, dtype=torch.int32)


@on_device
def npu_sparse_conv3d_grad(order, starts, features, weight, grad):
    channels = features.shape[1], grad.shape[1]
    require(not any(each % 16 for each in channels), f"backward needs 16 to divide {channels}")
    volume = weight.shape[:3].numel()
    rows, cells, targets = _pairs(starts, order, volume)
    numbers = rows * volume + cells
    rows = (numbers.to(DECODED_IN) / volume).floor().long()
    pairs = _until_a_tap_repeats((rows, numbers - rows * volume, targets))
    return sparse.convolve_backward(features, weight, pairs, grad)


@on_device
def npu_sparse_inverse_conv3d(features, origin_indices, starts, order, kernel_size, in_channels):
    """[N, K * Cin]: for each original row and kernel cell, the features that it was sent to."""
    sparse.check_indices(origin_indices)
    sparse.check_sizes(kernel_size)
    require(features.dtype == torch.float32, f"the inverse takes float32, not {features.dtype}")
    require(in_channels % 8 == 0 and 0 < in_channels <= 1024, f"Cin is {in_channels}")
    require(features.shape == (len(starts) - 1, in_channels), f"features are {features.shape}")
    volume = math.prod(kernel_size)
    require(len(order) == len(origin_indices) * volume, "the tables are another kernel's")
    rows, cells, sources = _pairs(starts, order, volume)
    columns = features.new_zeros(len(origin_indices), volume, in_channels)
    columns[rows, cells] = features[sources]
    return columns.flatten(1)


def _by_output_and_tap(pairs):
    """Sorted so, and whether each pair has the output and the tap of the one before it."""
    _, cells, targets = pairs
    keys, order = (targets * 2**16 + cells).sort(stable=True)
    return [each[order] for each in pairs], keys.diff(prepend=keys[:1] - 1) == 0


def _last_of_each_tap(pairs):
    """Forward copies each row to its output's slot for that tap, over what was there."""
    pairs, repeats = _by_output_and_tap(pairs)
    return [each[~repeats.roll(-1)] for each in pairs]


def _until_a_tap_repeats(pairs):
    """Backward takes an output's next pair only when the tap's turn comes, which is once."""
    pairs, repeats = _by_output_and_tap(pairs)
    _, cells, targets = pairs
    stuck = torch.where(repeats | (cells < 0), targets, -1).cummax(0).values == targets
    return [each[~stuck] for each in pairs]


def _pairs(starts, order, volume):
    require(starts.dtype == order.dtype == torch.int32, "the tables must be int32")
    require(len(starts) > 1, "there are no output rows")
    numbers = order[starts[0] : starts[-1]].long()
    return numbers // volume, numbers % volume, torch.repeat_interleave(starts.diff().long())
