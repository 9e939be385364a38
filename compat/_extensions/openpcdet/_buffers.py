"""Writes results into the tensors that a caller passed for them, once they are known to fit."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.exporting import is_tracing_for_onnx, overwrite, refuse_onnx
from compat._ops._checks.memory import check_apart, check_writable
from compat._ops._checks.tensors import check_floating, check_integer, check_shape


def check_buffer(name: str, buffer: Tensor, like: Tensor, *sizes: int | str) -> None:
    """Check that `buffer` has these `sizes`, and can hold values such as those of `like`."""
    (check_floating if like.is_floating_point() else check_integer)(name, buffer)
    check_shape(name, buffer, *sizes)
    if buffer.device != like.device:
        raise ValueError(f"{name} must be on {like.device}, as the inputs are, not {buffer.device}")
    check_writable(name, buffer)


def fill(**pairs: tuple[Tensor, Tensor]) -> None:
    """Copy the values of each (buffer, values) to its buffer, or to none if one does not fit."""
    _check_all(pairs)
    for buffer, values in pairs.values():
        if is_tracing_for_onnx():
            overwrite(buffer, values.detach())
        else:
            buffer.detach().copy_(values.detach())


def add_to(**pairs: tuple[Tensor, Tensor]) -> None:
    """Add the values of each (buffer, values) to its buffer, or to none if one does not fit."""
    _check_all(pairs)
    for buffer, values in pairs.values():
        if is_tracing_for_onnx():
            overwrite(buffer, (buffer + values).detach())
        else:
            buffer.detach().add_(values.detach())


def _check_all(pairs: dict[str, tuple[Tensor, Tensor]]) -> None:
    for name, (buffer, values) in pairs.items():
        check_buffer(name, buffer, values, *values.shape)
    check_apart(**{name: buffer for name, (buffer, _) in pairs.items()})


def add_gradient(
    name: str, total: Tensor, grad: Tensor, linear: Callable[..., Tensor], *constants: Tensor
) -> None:
    """Add to `total` the gradient of x in `linear(x, *constants)`, given that of its result."""
    refuse_onnx("entry for a gradient")
    check_floating("grad_out", grad)
    check_buffer(name, total, grad, *total.shape)
    with torch.inference_mode(False), torch.enable_grad():
        leaf = torch.zeros(total.shape, dtype=grad.dtype, device=grad.device, requires_grad=True)
        # Autograd refuses to keep a tensor that was made in inference mode, but keeps its copy.
        result = linear(leaf, *[constant.detach().clone() for constant in constants])
        check_shape("grad_out", grad, *result.shape)
        (gradient,) = torch.autograd.grad(result, leaf, grad)
    total.detach().add_(gradient)
