from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import fault_word
from compat._base.fault_messages import BAD_LEVELS
from compat._base.precision import at_precision_of
from compat.backends.triton import backend
from compat.backends.triton._atomics import check_atomics, needs_atomics
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_write


def _declines(value: Tensor, *others: Tensor) -> Iterator[str]:
    narrow = [tensor.dtype for tensor in others[2:] if tensor.dtype != torch.float64]
    yield from cannot_write(value, *narrow)
    yield from needs_atomics("value", value)


@backend.kernel(
    "deformable_attention",
    declines=_declines,
    limits="no deterministic gradient for the value",
    checks_indices=True,
)
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    locations = at_precision_of(locations, value.dtype)
    return _attend(value, shapes, starts, locations, at_precision_of(weights, value.dtype))


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wants_value = ctx.needs_input_grad[0]
    grad_value, *others = _attend_backward(grad, wants_value, *ctx.saved_tensors)
    return grad_value if wants_value else None, None, None, *others


def _new_output(value: Tensor, *others: Tensor) -> Tensor:
    batch, _, heads, depth = value.shape
    return value.new_empty((batch, others[-1].shape[1], heads * depth))


def _fake_backward(
    grad: Tensor, wants_value: bool, value: Tensor, *others: Tensor
) -> tuple[Tensor, ...]:
    grad_value = value.new_empty(value.shape if wants_value else 0)
    return grad_value, *(tensor.new_empty(tensor.shape) for tensor in others[2:])


@library_op("triton_deformable_attention", fake=_new_output, save=_save, backward=_backward)
def _attend(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    output, fault = _new_output(value, weights), fault_word(BAD_LEVELS, value.device)
    _run("forward", (value, shapes, starts, locations, weights), output, fault)
    return output


@library_op("triton_deformable_attention_backward", fake=_fake_backward)
def _attend_backward(
    grad: Tensor,
    wants_value: bool,
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    if wants_value:
        check_atomics("deformable_attention", "value")
    grad_value = value.new_zeros(value.shape if wants_value else 0, dtype=torch.float32)
    grad_locations, grad_weights = (
        tensor.new_empty(tensor.shape) for tensor in (locations, weights)
    )
    results = grad_value if wants_value else None, grad_locations, grad_weights
    _run("backward", (value, shapes, starts, locations, weights), grad.contiguous(), *results)
    return grad_value.to(value.dtype), grad_locations, grad_weights


def _run(kernel: str, inputs: tuple[Tensor, ...], *others: Tensor | None) -> None:
    batch, length, heads, depth = inputs[0].shape
    _, queries, _, levels, points = inputs[-1].shape
    height, group, block, warps = _tiles(kernel, inputs[0], points)
    programs = batch * cdiv(queries, height) * heads
    if kernel == "forward":
        programs *= cdiv(depth, block)
    args = *map(Tensor.contiguous, inputs), *others, queries, length
    constants = heads, depth, levels, points, height, group, block
    launch(f"attention.deformable.{kernel}", programs, *args, *constants, num_warps=warps)


def _tiles(kernel: str, value: Tensor, points: int) -> tuple[int, int, int, int]:
    """A tile's queries, points and channels, and its warps."""
    block, group = block_for(value.shape[3], 128), block_for(points, 4)
    values = 2048 if kernel == "forward" else 512
    return tile_rows(min(values // (block * group), 128)), group, block, 4
