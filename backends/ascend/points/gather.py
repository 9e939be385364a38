"""Grouping and interpolation of points' features, in pieces that the vendor takes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat.backends._shared.layout import guarded, joined, pieces
from compat.backends._shared.points.gather_corrections import weights_gradient
from compat.backends.ascend import backend
from compat.backends.ascend._driving import first_order, past_32_bits, unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

_CHANNELS, _LONGEST_AXIS, _VALUES = 1024, 9999, 2**24


def _declines_to_group(features: Tensor, indices: Tensor) -> Iterator[str]:
    yield from unfit_for("group_points", features, indices)
    yield from past_32_bits(features.numel(), indices.numel())


@backend.kernel(
    "group_points",
    declines=_declines_to_group,
    needs=mx_driving,
    limits="under 2^31 values; no empty tensor",
)
@on_its_device
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    indices = indices.int()
    parts = pieces(first_order(features.float()), _CHANNELS, 1)
    groups = [guarded(mx_driving[""].group_points(part, indices)) for part in parts]
    # The vendor's result is a permuted view, which autograd would forbid the caller to write to.
    return joined(groups, 1).to(features.dtype, memory_format=torch.contiguous_format, copy=True)


def _declines_to_interpolate(features: Tensor, *rest: Tensor) -> Iterator[str]:
    yield from unfit_for("three_interpolate", features, *rest)
    if max(features.shape) > _LONGEST_AXIS or features.numel() > _VALUES:
        yield f"the features have an axis over {_LONGEST_AXIS}, or over 2^24 values"


@backend.kernel(
    "three_interpolate",
    declines=_declines_to_interpolate,
    needs=mx_driving,
    limits="a 910 only; features of up to 2^24 values, with each axis under 10000; no empty tensor",
)
@on_its_device
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    wide, indices, weight = (
        first_order(features.float().contiguous()),
        indices.int(),
        weight.float(),
    )
    targets = min(_LONGEST_AXIS, _VALUES // (len(wide) * max(wide.shape[1], 3)))
    parts = zip(pieces(indices, targets, 1), pieces(weight.detach(), targets, 1), strict=True)
    call = mx_driving[""].three_interpolate
    result = joined([call(wide, at.contiguous(), share.contiguous()) for at, share in parts], 2)
    if weight.requires_grad and torch.is_grad_enabled():
        zeros = _WeightGradient.apply(weight, wide.detach(), indices)  # type: ignore[no-untyped-call]
        result = result + guarded(zeros)
    return result.to(features.dtype)


class _WeightGradient(torch.autograd.Function):
    """Zeros that carry the weights' gradient, which the vendor leaves out."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, features: Tensor, indices: Tensor) -> Tensor:
        ctx.save_for_backward(features, indices)
        return features.new_zeros(*features.shape[:2], indices.shape[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return weights_gradient(grad, *ctx.saved_tensors), None, None
