"""Submanifold convolution. Its table has, for each row and kernel cell, a neighbour's row or -1."""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import on_device, require

from . import sparse

KERNEL_SIDES = (1, 3)  # The manual's. The vendor's own tests also use 5.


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
    require(weight.shape == (*kernel_size, in_channels, out_channels), f"weight {weight.shape}")
    # The tensors that a call does not need arrive empty, on the CPU.
    if not with_key:
        simulator.count_vendor("subm_table")
        table = _read_maps(indices, map1, map2 if map2.numel() else None, kernel_size, padded_shape)
    return _forward(features, weight, indices, table, hf32), table


@on_device
def npu_subm_sparse_conv3d_grad_v2(features, weight, grad, table, hf32):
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
    return sparse.convolve(features, weight, _pairs(table, len(features)), len(features))


@on_device
def _read_maps(indices, map1, map2, kernel_size, padded_shape):
    """map1 is a padded grid of rows; or, for a huge grid, of the lines of map2 along x."""
    sparse.check_indices(indices)
    z, y, x = (indices[:, None, 1:] + sparse.kernel_cells(kernel_size)).unbind(-1)
    line = (indices[:, :1].long() * padded_shape[0] + z) * padded_shape[1] + y
    if map2 is None:
        return map1[line * padded_shape[2] + x].flatten()
    return torch.where(map1[line] < 0, -1, map2[map1[line], x]).flatten()


def _pairs(table, count):
    table = table.reshape(count, -1).long()
    targets, cells = (table >= 0).nonzero().unbind(1)
    return table[targets, cells], cells, targets


def _rounded(tensor, hf32):
    """hf32 is taken to keep 10 bits of the fraction, as TF32 does."""
    if not hf32 or tensor.dtype != torch.float32:
        return tensor
    short = ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return torch.where(tensor.isfinite(), short, tensor)
