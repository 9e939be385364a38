"""Tells whether a geometry's inputs feed any output."""

import torch

from compat.backends.geometry import Geometry


def reaches_any_output(geometry: Geometry) -> bool:
    """Tell whether any input feeds an output, in a geometry that has rows.

    Most windows cover every cell, and then no index is read.
    """
    window, reached = geometry.window, None
    axes = zip(window.size, window.stride, window.padding, window.dilation, strict=True)
    for axis, (size, stride, padding, dilation) in enumerate(axes):
        cells, end = geometry.in_shape[axis], geometry.out_shape[axis]
        if geometry.kind == "submanifold" or (geometry.kind == "transposed" and padding == 0):
            continue
        gapless = geometry.kind == "strided" and dilation == 1 and stride <= size
        if gapless and (end - 1) * stride + size >= cells + padding:
            continue
        position = geometry.in_indices[:, 1 + axis, None].long()
        shift = torch.arange(size, device=position.device) * dilation - padding
        if geometry.kind == "strided":
            far = torch.where((position - shift) % stride == 0, (position - shift) // stride, -1)
        else:
            far = position * stride + shift
        covered = ((far >= 0) & (far < end)).any(1)
        reached = covered if reached is None else reached & covered
    return reached is None or bool(reached.any())
