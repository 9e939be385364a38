"""Inputs for the tests of convolutions."""

import torch


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
