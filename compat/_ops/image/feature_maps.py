"""Layers that mmcv also writes in torch's own ops, so they have no kernel to choose."""

import torch
from torch import Tensor
from torch.nn import functional

from compat._base.exporting import is_exporting_to_onnx
from compat._base.padding import pad
from compat._base.precision import widen
from compat._ops._checks.tensors import check_shape
from compat.backends.onnx import _steps


def running_maximum(x: Tensor, axis: int, backwards: bool) -> Tensor:
    """Return the cumulative maximum of maps along `axis`, from its end if `backwards`."""
    check_shape("x", x, "batch", "channels", "height", "width")
    return largest_so_far(x.flip(axis), axis).flip(axis) if backwards else largest_so_far(x, axis)


def largest_so_far(x: Tensor, axis: int) -> Tensor:
    """Return the cumulative maximum along `axis`, for which ONNX has no operator."""
    return _steps.running_maximum(x, axis) if is_exporting_to_onnx() else x.cummax(axis).values


def resize_map(x: Tensor, size: tuple[int, ...], mode: str) -> Tensor:
    """Resize maps to `size`: interpolate up, or max-pool down after padding evenly with zeros.

    The heights decide which, or the widths if the heights are equal.
    """
    have = tuple(x.shape[-2:])
    if have == size:
        return x
    if have < size:
        larger: Tensor = functional.interpolate(x, size=size, mode=mode)
        return larger
    rows, columns = -have[0] % size[0], -have[1] % size[1]
    if rows or columns:
        x = pad(x, (columns // 2, (columns + 1) // 2, rows // 2, (rows + 1) // 2))
    return functional.max_pool2d(x, (x.shape[-2] // size[0], x.shape[-1] // size[1]))


def criss_cross_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Let each pixel of maps attend to its column and its row, and to itself only once."""
    height, width = query.shape[2:]
    rows = torch.arange(height, device=query.device)
    itself = rows[:, None, None] == rows  # onnxruntime has no `eye` of booleans.
    column = torch.einsum("ncyx,ncvx->nyxv", query, key).masked_fill(itself, -torch.inf)
    row = torch.einsum("ncyx,ncyu->nyxu", query, key)
    shares = widen(torch.cat([column, row], 3)).softmax(3).to(value.dtype)
    column, row = shares.split([height, width], 3)
    down = torch.einsum("nyxv,ncvx->ncyx", column, value)
    return down + torch.einsum("nyxu,ncyu->ncyx", row, value)
