"""Inputs and formulas for the tests of transformer ops."""

import torch


def leaf(dtype, *shape, spread=1):
    return (spread * torch.randn(shape, dtype=torch.float64)).to(dtype).requires_grad_()


def formula(x, cos, sin, mode):
    """R as a matrix."""
    size = x.shape[-1]
    turn = x.new_zeros(size, size)
    for j in range(size // 2):
        a, b = (2 * j, 2 * j + 1) if mode else (j, j + size // 2)
        turn[b, a], turn[a, b] = -1, 1
    return x * cos + x @ turn * sin
