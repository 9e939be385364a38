"""Weighted sums of a table's rows, which never keep the gathered rows for backward."""

from typing import Any

import torch
from torch import Tensor

from compat._base.exporting import added_rows, is_exporting_to_onnx

_STEP = 2**18  # Gathered elements at a time on a CPU.
# An accelerator takes this many times as many. A whole frustum can be under one long stride.
_LONG_STRIDE, _SHORT_STRIDE = 64, 8
_WITH_FUSED_BAGS = "cpu"
# A GPU sums a bag in one thread. In backward, one pixel's bag may hold most of the samples.
_WITH_FUSED_BAGS_FORWARD = "cuda"


def weighted_row_sums(
    table: Tensor, rows: Tensor, weights: Tensor, targets: Tensor, count: int
) -> Tensor:
    """Return `count` weighted sums of the rows of `table`, as `[count, channels]`.

    `rows` and `weights` are matrices of one shape. Their line i adds to the sum `targets[i]`, and
    the targets never fall.
    """
    targets = targets[:, None].expand_as(rows).flatten()
    return _product(
        table, weights.flatten(), rows.flatten(), targets, count, _LONG_STRIDE, rising=True
    )


def scattered_row_sums(
    table: Tensor, weights: Tensor, sources: Tensor, targets: Tensor, count: int
) -> Tensor:
    """Return `[count, channels]`, with each `weights[i] * table[sources[i]]` added to `targets[i]`.

    The three lists are vectors, and may be in any order.
    """
    return _product(table, weights, sources, targets, count, _SHORT_STRIDE)


def row_dots(
    table: Tensor, sources: Tensor, other: Tensor, targets: Tensor, stride: int = _SHORT_STRIDE
) -> Tensor:
    """Return the dot product of each `table[sources[i]]` with `other[targets[i]]`."""
    return torch.cat(
        [
            (table.index_select(0, source) * other.index_select(0, target)).sum(1)
            for source, target in _steps(table, stride, sources, targets)
        ]
    )


def _steps(table: Tensor, stride: int, *lists: Tensor) -> "zip[tuple[Tensor, ...]]":
    elements = _STEP if table.device.type == "cpu" else stride * _STEP
    length = max(1, elements // max(1, table.shape[1]))
    return zip(*[entries.split(length) for entries in lists], strict=True)


class _Product(torch.autograd.Function):
    """Computes `result[targets[i]] += weights[i] * table[sources[i]]`, with all derivatives."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        table: Tensor,
        weights: Tensor,
        sources: Tensor,
        targets: Tensor,
        count: int,
        stride: int,
        rising: bool,
    ) -> Tensor:
        kind = table.device.type
        fused = kind == _WITH_FUSED_BAGS or (rising and kind == _WITH_FUSED_BAGS_FORWARD)
        if fused and table.numel() and len(sources):
            if not rising:
                targets, order = targets.sort(stable=True)
                sources, weights = sources.index_select(0, order), weights.index_select(0, order)
            starts = torch.searchsorted(
                targets.contiguous(), torch.arange(count, device=table.device)
            )
            # Detached, the bags skip their own tables for backward. A batch of gradients cannot be.
            table, weights = (
                each.detach() if each.requires_grad else each for each in (table, weights)
            )
            return torch.nn.functional.embedding_bag(
                sources, table.contiguous(), starts, mode="sum", per_sample_weights=weights
            )
        result = table.new_zeros(count, table.shape[1])
        for weight, source, target in _steps(table, stride, weights, sources, targets):
            result.index_add_(0, target, table.index_select(0, source).mul_(weight[:, None]))
        return result

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        table, weights, sources, targets, _, ctx.stride, _ = inputs
        _, needs_weights, *_ = ctx.needs_input_grad
        ctx.table_rows = len(table)
        ctx.save_for_backward(table if needs_weights else None, weights, sources, targets)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table, weights, sources, targets = ctx.saved_tensors
        needs_table, needs_weights, *_ = ctx.needs_input_grad
        grad = grad.contiguous()
        grad_table = grad_weights = None
        if needs_table:
            grad_table = _product(grad, weights, targets, sources, ctx.table_rows, ctx.stride)
        if needs_weights:
            grad_weights = row_dots(table, sources, grad, targets, ctx.stride)
        return grad_table, grad_weights, None, None, None, None, None


def _product(
    table: Tensor,
    weights: Tensor,
    sources: Tensor,
    targets: Tensor,
    count: int,
    stride: int,
    rising: bool = False,
) -> Tensor:
    if is_exporting_to_onnx():
        terms = table.index_select(0, sources) * weights[:, None]
        return added_rows(table.new_zeros(count, table.shape[1]), targets, terms)
    result: Tensor = _Product.apply(table, weights, sources, targets, count, stride, rising)  # type: ignore[no-untyped-call]
    return result
