"""The inputs of the worked steps."""

import torch

X, V, Y = (torch.tensor([[pair]]) for pair in ([1.0, -2], [0.5, 0.25], [0.75, -1.5]))


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)
