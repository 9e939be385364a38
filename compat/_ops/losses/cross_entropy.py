"""Cross-entropy of a language model's logits, whose classes may be split among ranks."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.exporting import refuse_onnx
from compat._base.precision import widen, working_dtype
from compat._ops._checks.points import check_indices
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.transformer.collectives import Group, all_reduce, group_size, maximum_over, rank_in

# No more logits than this are in float32 at once.
_BLOCK = 2**25


def penalised_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    smoothing: float,
    scale: float,
    penalty: float,
    ignored: int,
    group: Group | None,
) -> tuple[Tensor, Tensor]:
    """Return each row's loss, and its part `penalty * lse ** 2`, both in at least float32.

    `logits[rows, classes]` are multiplied by `scale` first. A row whose label is `ignored` gives 0.
    The second result has no gradient. With a `group`, each rank has an equal share of the classes,
    in the ranks' order, and all have the same labels and get the same results.
    """
    refuse_onnx("cross-entropy")
    check_floats("logits", logits, "rows", "classes")
    check_integer("labels", labels)
    check_shape("labels", labels, len(logits))
    check_same_device(logits=logits, labels=labels)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    share = logits.shape[1]
    if share == 0:
        raise ValueError("logits must have at least one class")
    ranks, rank = (1, 0) if group is None else (group_size(group), rank_in(group))
    is_ignored = labels == ignored
    labels = labels.long().masked_fill(is_ignored, 0)
    strays = _stray_labels(labels, share * ranks)

    columns = labels - rank * share
    is_here = (columns >= 0) & (columns < share)
    arguments = logits, columns.clamp(0, share - 1), is_ignored, scale, smoothing > 0
    top, exponentials, picked, total = _RowSums.apply(*arguments)  # type: ignore[no-untyped-call]
    if ranks > 1:
        own_top, top = top, maximum_over(top, group)
        own = exponentials * (own_top - top).exp(), picked.where(is_here, 0), total
        exponentials, picked, total = all_reduce(torch.stack(own), group)

    # The largest logit is taken out first, so that large logits lose no digits.
    log_sum = exponentials.log()
    losses = log_sum if smoothing == 1 else log_sum - (1 - smoothing) * (picked - top)
    if smoothing:
        losses = losses - smoothing * (total / (share * ranks) - top)
    penalties = penalty * (top + log_sum).square() if penalty else torch.zeros_like(losses)
    losses = (losses + penalties).masked_fill(is_ignored, 0)
    if strays is not None:
        losses = losses.masked_fill(strays, math.nan)
    return losses, penalties.detach().masked_fill(is_ignored, 0)


def _stray_labels(labels: Tensor, classes: int) -> Tensor | None:
    """Raise for a label that is no class, or flag it on a device that raises later."""
    if defers(labels):
        return flag_invalid(
            (labels >= 0) & (labels < classes), "a cross-entropy's label is no class"
        )
    check_indices("labels", labels, classes, of="classes")
    return None


class _RowSums(torch.autograd.Function):
    """Each row's largest score, its sum of `exp(score - largest)`, one column's score, and its sum.

    Backward keeps nothing of the logits' size but the logits themselves.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, columns: Tensor, is_ignored: Tensor, scale: float, sums: bool
    ) -> tuple[Tensor, ...]:
        wide = working_dtype(logits.dtype)
        top, exponentials, total = (logits.new_zeros(len(logits), dtype=wide) for _ in range(3))
        for rows, scores in _blocks(logits, is_ignored, scale):
            # With this floor, a share whose classes are all masked does not make NaN.
            top[rows] = scores.amax(1).clamp(min=torch.finfo(wide).min)
            if sums:
                total[rows] = scores.sum(1)
            exponentials[rows] = scores.sub_(top[rows, None]).exp_().sum(1)
        picked = widen(logits.gather(1, columns[:, None])[:, 0]) * scale
        ctx.save_for_backward(logits, columns, is_ignored, top)
        ctx.scale, ctx.sums = scale, sums
        ctx.mark_non_differentiable(top)
        return top, exponentials, picked, total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, _: Tensor, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        logits, columns, is_ignored, top = ctx.saved_tensors
        of_exponentials, of_picked, of_total = (ctx.scale * x[:, None] for x in incoming)
        grad = logits.new_empty(logits.shape)
        for rows, scores in _blocks(logits, is_ignored, ctx.scale):
            scores.sub_(top[rows, None]).exp_().mul_(of_exponentials[rows])
            if ctx.sums:
                scores.add_(of_total[rows])
            grad[rows] = scores.scatter_add_(1, columns[rows, None], of_picked[rows])
        return grad, None, None, None, None


def _blocks(logits: Tensor, is_ignored: Tensor, scale: float) -> Iterator[tuple[slice, Tensor]]:
    """Yield some rows at a time, with a copy of their scores. An ignored row's are zeros."""
    step = max(_BLOCK // logits.shape[1], 1)
    for first in range(0, len(logits), step):
        rows = slice(first, first + step)
        scores = widen(logits[rows].masked_fill(is_ignored[rows, None], 0))
        yield rows, scores if scale == 1 else scores.mul_(scale)


def reduced(losses: Tensor, labels: Tensor, ignored: int, reduction: str) -> Tensor:
    """Return the losses, their "sum", or their "mean" over the rows that are not ignored.

    The mean of no rows is 0.
    """
    if reduction == "none":
        return losses
    total = losses.sum()
    return total / (labels != ignored).sum().clamp(min=1) if reduction == "mean" else total
