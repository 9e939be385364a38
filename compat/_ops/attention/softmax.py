"""The softmax of attention's scores, for callers that multiply queries and keys themselves."""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.tensors import check_broadcasts, check_floating, check_shape


def scaled_softmax(scores: Tensor, scale: float, hidden: Tensor | None = None) -> Tensor:
    """Return the softmax of `scores * scale` along the last axis, in their dtype.

    Scores count for nothing where `hidden`, which broadcasts to them, is not 0. A row that is
    hidden whole gives zeros.
    """
    check_floating("the scores", scores)
    wide = widen(scores.detach()) * scale
    if hidden is None:
        return wide.softmax(-1).to(scores.dtype)
    check_broadcasts("mask", hidden, scores.shape)
    hidden = hidden.bool()
    probabilities = wide.masked_fill_(hidden, -torch.inf).softmax(-1)
    return probabilities.masked_fill_(hidden, 0).to(scores.dtype)


def causal_softmax(scores: Tensor, scale: float) -> Tensor:
    """Return `scaled_softmax` of `[matrices, length, length]`, hidden above each diagonal."""
    check_shape("the scores", scores, "matrices", "length", "length")
    length = scores.shape[1]
    check_shape("the scores", scores, "matrices", length, length)
    later = torch.ones(length, length, dtype=torch.bool, device=scores.device).triu_(1)
    return scaled_softmax(scores, scale, later)


def softmax_gradient(grad: Tensor, probabilities: Tensor, scale: float) -> Tensor:
    """Return the gradient of the scores, given that of the `probabilities` that they led to."""
    check_floating("the probabilities", probabilities)
    check_shape("the gradient", grad, *probabilities.shape)
    wide = widen(probabilities.detach())
    weighted = wide * grad.detach()
    weighted.addcmul_(wide, weighted.sum(-1, keepdim=True), value=-1)
    return weighted.mul_(scale).to(probabilities.dtype)
