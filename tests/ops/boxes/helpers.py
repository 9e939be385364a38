"""Boxes that several files of tests use."""

import torch

SQUARE = (0, 0, 4, 0, 4, 4, 0, 4)


def rows(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype)


def scene(count=120):
    low = 30 * torch.rand(count, 2, dtype=torch.float64)
    boxes = torch.cat([low, low + 4 + 8 * torch.rand(count, 2)], 1)
    return boxes, torch.randint(1, 50, (count,)).double() / 50, torch.randint(3, (count,))
