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


def guarded(result: Tensor) -> Tensor:
    """The result of a vendor's autograd function, whose backward then gets a safe gradient."""
    if result.requires_grad and not torch.compiler.is_compiling():
        result.register_hook(_safe_gradient)
    return result


def _safe_gradient(grad: Tensor | None) -> Tensor | None:
    if grad is None:
        return None
    grad = grad.contiguous()  # The kernel may read it without regard to strides.
    # `once_differentiable` refuses a second derivative only if this is set, and otherwise drops it.
    needs_mark = torch.is_grad_enabled() and not grad.requires_grad
    return grad.detach().requires_grad_() if needs_mark else grad
