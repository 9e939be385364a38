"""Cross-entropy with a penalty on the log-sum-exp, which keeps a language model's logits small."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from compat._base.precision import widen
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape


def penalised_cross_entropy(
    logits: Tensor, labels: Tensor, smoothing: float, scale: float, penalty: float, ignored: int
) -> tuple[Tensor, Tensor]:
    """Return each row's loss, and its part `penalty * lse ** 2`, both in at least float32.

    `logits[rows, classes]` are multiplied by `scale` first. A row whose label is `ignored` gives 0.
    The second result has no gradient.
    """
    check_floats("logits", logits, "rows", "classes")
    check_integer("labels", labels)
    check_shape("labels", labels, len(logits))
    check_same_device(logits=logits, labels=labels)
    scores = widen(logits) if scale == 1 else widen(logits) * scale
    losses = cross_entropy(
        scores, labels.long(), ignore_index=ignored, reduction="none", label_smoothing=smoothing
    )
    if not penalty:
        return losses, torch.zeros_like(losses)
    penalties = (penalty * scores.logsumexp(1).square()).masked_fill(labels == ignored, 0)
    return losses + penalties, penalties.detach()


def reduced(losses: Tensor, labels: Tensor, ignored: int, reduction: str) -> Tensor:
    """Return the losses, their "sum", or their "mean" over the rows that are not ignored."""
    if reduction == "none":
        return losses
    return losses.sum() / (labels != ignored).sum() if reduction == "mean" else losses.sum()
