"""Gives a compiled extension's backward entry its gradients, by repeating the forward call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_floats, check_same_device


def gradients_of(
    op: Callable[..., Tensor], inputs: Sequence[Tensor], grad_output: Tensor
) -> tuple[Tensor, ...]:
    """Return the gradient of each floating input of `op(*inputs)`, given that of its result."""
    leaves = [
        each.detach().requires_grad_(each.is_floating_point()) if torch.is_tensor(each) else each
        for each in inputs
    ]
    with torch.inference_mode(False), torch.enable_grad():
        output = op(*leaves)
    check_floats("grad_output", grad_output, *output.shape)
    check_same_device(inputs=output, grad_output=grad_output)
    return torch.autograd.grad(output, [each for each in leaves if each.requires_grad], grad_output)
