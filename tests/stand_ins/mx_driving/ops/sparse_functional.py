"""The three sparse convolutions, with autograd. None reads `dilation`, `groups` or `bias`."""

import torch
from torch.autograd.function import once_differentiable
from torch_npu import simulator
from torch_npu._calls.kernel import observed, on_device, require

from .. import _C
from .._C import sparse, submanifold


@on_device
def _neighbour_table(indices, padded_shape, batch_size, kernel_size):
    """What the vendor reads from its dense grid, found by search to spare the memory."""
    sparse.check_indices(indices)
    # The trap for kernels that are no cube: the first axis's radius shifts all three.
    placed = indices[:, 1:] + kernel_size[0] // 2
    beyond = (placed >= torch.tensor(padded_shape)).any() or indices[:, 0].max() >= batch_size
    if beyond or indices.min() < 0:
        raise IndexError(f"an index is out of bounds for the grid {[batch_size, *padded_shape]}")
    held = submanifold.numbered(torch.cat([indices[:, :1], placed], 1), padded_shape)
    held, rows = held.sort(stable=True)
    wanted = submanifold.cells_read(indices, kernel_size, padded_shape)
    # Of the rows that share a site, the last one is found.
    found = torch.searchsorted(held, wanted.contiguous(), right=True) - 1
    return torch.where(held[found] == wanted, rows[found], -1).flatten().int()


@observed("indice_subm_conv")
class SubMConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx,
        features,
        indices,
        weight,
        indices_offset,
        out_spatial_shape,
        out_channels,
        batch_size,
        kernel_size,
        stride,
        padding,
        dilation,
        groups,
        bias,
    ):
        sparse.check_sizes(out_spatial_shape, kernel_size)
        padded = [n + k - k % 2 for n, k in zip(out_spatial_shape, kernel_size, strict=True)]
        table = indices_offset
        if table is None:
            simulator.count_vendor("subm_table")
            table = _neighbour_table(indices, padded, batch_size, kernel_size)
        sizes = kernel_size, features.shape[1], out_channels, padded, batch_size
        out, _ = _C.npu_subm_sparse_conv3d_v3(
            features, weight, indices, table, None, None, *sizes, 1, torch.npu.conv.allow_hf32
        )
        ctx.save_for_backward(features, weight.data, table)
        return out, indices.contiguous(), table

    @staticmethod
    @once_differentiable
    def backward(ctx, grad, *_):
        features, weight, table = ctx.saved_tensors
        to_features, to_weight = _C.npu_subm_sparse_conv3d_grad_v2(
            features, weight, grad, table, torch.npu.conv.allow_hf32
        )
        return to_features, None, to_weight, *[None] * 10


@observed("indice_conv")
class SparseConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx,
        features,
        indices,
        weight,
        out_spatial_shape,
        out_channels,
        batch_size,
        kernel_size,
        stride,
        padding,
        dilation,
        groups,
        bias,
    ):
        cells, numbers = _C.npu_sparse_conv3d(
            indices, kernel_size, stride, padding, out_channels, out_spatial_shape, batch_size
        )
        fits = weight.shape[:3] == tuple(kernel_size) and weight.shape[-1] == out_channels
        require(fits, f"weight has shape {weight.shape}")
        _, _, starts, order, firsts = _C.unique_voxel(numbers)
        starts = torch.nn.functional.pad(starts, (0, 1), value=len(order))
        out, _ = _C.npu_sparse_matmul(features, weight, starts, order, cells)
        ctx.save_for_backward(order, starts, features, weight.data)
        # Of the vendor's tables, this one alone comes out as int64.
        return out, cells[firsts], starts.long(), order, cells

    @staticmethod
    @once_differentiable
    def backward(ctx, grad, *_):
        to_features, to_weight = _C.npu_sparse_conv3d_grad(*ctx.saved_tensors, grad)
        return to_features, None, to_weight, *[None] * 9


@observed("indice_inverse_conv")
class SparseInverseConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features, weight, in_channels, out_channels, kernel_size, indice_data):
        require(out_channels % 8 == 0, f"Cout is {out_channels}")
        require(weight.shape == (*kernel_size, in_channels, out_channels), f"weight {weight.shape}")
        tables = indice_data.unique_indices_offset.int(), indice_data.sorted_idx_to_former_indices
        columns = _C.npu_sparse_inverse_conv3d(
            features, indice_data.origin_indices, *tables, kernel_size, in_channels
        )
        ctx.save_for_backward(columns, weight.data, *tables, indice_data.outidx_pair)
        # A plain product, as the vendor's is: autocast lowers it, and backward then fails.
        return columns @ weight.flatten(0, 3)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        columns, weight, *tables = ctx.saved_tensors
        to_weight = (columns.T @ grad).reshape(weight.shape)
        # The trap: the saved weight stays transposed, for any later backward through this graph.
        weight.data = weight.transpose(3, 4).contiguous()
        to_features, _ = _C.npu_sparse_matmul(grad, weight, *tables)
        return to_features, to_weight, *[None] * 4


indice_subm_conv = SubMConvFunction.apply
indice_conv = SparseConvFunction.apply
indice_inverse_conv = SparseInverseConvFunction.apply
