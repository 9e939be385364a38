"""Reshapes tensors to fit a vendor's kernel. None of these copies a tensor that fits already."""

from collections.abc import Sequence

import torch
from torch import Tensor


def padded_to(multiple: int, tensor: Tensor, axis: int = -1) -> Tensor:
    """With zeros at the end of that axis, up to a multiple."""
    extra = -tensor.shape[axis] % multiple
    after = tensor.dim() - 1 - axis % tensor.dim()
    return torch.nn.functional.pad(tensor, (0, 0) * after + (0, extra)) if extra else tensor


def trimmed_to(size: int, tensor: Tensor) -> Tensor:
    return tensor if tensor.shape[-1] == size else tensor[..., :size].contiguous()


def pieces(tensor: Tensor, most: int, axis: int) -> Sequence[Tensor]:
    return [tensor] if tensor.shape[axis] <= most else tensor.split(most, axis)


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)


def added(parts: Sequence[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])


def with_dense_gradient(result: Tensor) -> Tensor:
    """A vendor's backward kernel may read its gradient's memory without regard to strides."""
    if result.requires_grad and not torch.compiler.is_compiling():
        result.register_hook(lambda grad: grad if grad is None else grad.contiguous())
    return result
