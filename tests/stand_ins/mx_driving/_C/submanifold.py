"""Submanifold convolution. Its table has, for each kernel cell and row, a neighbour's row or -1."""

import math

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import on_device, require

from . import sparse

KERNEL_SIDES = (1, 3, 5, 7)  # The manual has 1 and 3, and the vendor's own tests the rest.
DENSE_GRID = 400_000_000  # A larger grid has a map of two levels.
WORKSPACE_BYTES = 2**31  # Backward sizes each part of its workspace in int32.


def npu_subm_sparse_conv3d_v3(
    features,
    weight,
    indices,
    table,
    map1,
    map2,
    kernel_size,
    in_channels,
    out_channels,
    padded_shape,
    batch_size,
    with_key,
    hf32,
):
    sparse.check_sizes(kernel_size, padded_shape)
    require(set(kernel_size) <= set(KERNEL_SIDES), f"submanifold kernel {kernel_size}")
    require(max(in_channels, out_channels) <= 1024, "the vendor's tests stop at 1,024 channels")
    require(weight.shape == (*kernel_size, in_channels, out_channels), f"weight {weight.shape}")
    # The tensors that a call does not need arrive empty, on the CPU.
    if not with_key:
        simulator.count_vendor("subm_table")
        table = _read_maps(indices, map1, map2 if map2.numel() else None, kernel_size, padded_shape)
    return _forward(features, weight, indices, table, hf32), table


@on_device
def npu_subm_sparse_conv3d_grad_v2(features, weight, grad, table, hf32):
    require(max(features.nbytes, grad.nbytes) < WORKSPACE_BYTES, "the workspace's size overflows")
    features, weight, grad = (_rounded(each, hf32) for each in (features, weight, grad))
    return sparse.convolve_backward(features, weight, _pairs(table, len(features)), grad)


@on_device
def _forward(features, weight, indices, table, hf32):
    sparse.check_indices(indices)
    sparse.check_operands(features, weight)
    require(len(indices) == len(features), "features and indices differ in length")
    fits = table.dtype == torch.int32 and table.shape == (len(indices) * weight.shape[:3].numel(),)
    require(fits, "the table was built for other indices or another kernel")
    features, weight = _rounded(features, hf32), _rounded(weight, hf32)
    # Forward reads the taps after the centre, and uses each of their pairs both ways.
    sources, cells, targets = _pairs(table, len(features))
    last = weight.shape[:3].numel() - 1
    onward, back = cells >= last // 2, cells > last // 2
    halves = (sources, targets), (cells, last - cells), (targets, sources)
    pairs = [torch.cat([one[onward], other[back]]) for one, other in halves]
    if simulator.is_950():
        # Its scatter steps through rows of Cout values, which lie padded to multiples of 8.
        require(weight.shape[4] % 8 == 0, "a 950 would add the wrong rows to the output")
        require(2 * features.nbytes < WORKSPACE_BYTES, "an offset in the workspace overflows")
    return sparse.convolve(features, weight, pairs, len(features))


def cells_read(indices, kernel_size, padded_shape):
    """[K, N]: where in the padded grid each row looks for its neighbours.

    On a 910 one copy steps over the map's lines, and the bytes between them are cut to 16 bits.
    """
    sparse.check_indices(indices)
    _, height, width = padded_shape
    steps = [height * width, width, 1]
    longest = 2**31 if simulator.is_950() else 2**14
    if math.prod(padded_shape) <= DENSE_GRID:
        steps[1] = kernel_size[2] + (width - kernel_size[2]) % longest
    else:
        steps[0] = (kernel_size[1] + (height - kernel_size[1]) % longest) * width
    shifts = (sparse.kernel_cells(kernel_size) * torch.tensor(steps)).sum(1, keepdim=True)
    return numbered(indices, padded_shape) + shifts


def numbered(indices, shape):
    batch, z, y, x = indices.long().unbind(1)
    return ((batch * shape[0] + z) * shape[1] + y) * shape[2] + x


@on_device
def _read_maps(indices, map1, map2, kernel_size, padded_shape):
    """map1 is a padded grid of rows; or, for a huge grid, of the lines of map2 along x."""
    cells = cells_read(indices, kernel_size, padded_shape)
    if map2 is None:
        return map1[cells].flatten()
    line, x = cells // padded_shape[2], cells % padded_shape[2]
    return torch.where(map1[line] < 0, -1, map2[map1[line], x]).flatten()


def _pairs(table, count):
    """The centre reads the row itself, whatever the table says."""
    table = table.reshape(-1, count).long()
    table[len(table) // 2] = torch.arange(count)
    cells, targets = (table >= 0).nonzero().unbind(1)
    return table[cells, targets], cells, targets


def _rounded(tensor, hf32):
    """hf32 is taken to keep 10 bits of the fraction, as TF32 does."""
    if not hf32 or tensor.dtype != torch.float32:
        return tensor
    short = ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return torch.where(tensor.isfinite(), short, tensor)
