"""Grouping and interpolation of points' features, in pieces that the vendor takes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.devices import product_of
from compat.backends import Limit
from compat.backends._shared.layout import joined, pieces
from compat.backends._shared.points.gather_corrections import weights_gradient
from compat.backends._shared.vendor_autograd import first_order_only, with_safe_gradient
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31, NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_MOST_CHANNELS, _LONGEST_AXIS, _MOST_VALUES = 1024, 9999, 2**24


@backend.kernel(
    "group_points",
    needs=mx_driving,
    declines=declines_without("group_points"),
    limits=[RECENT_CHIP, NO_EMPTY_TENSOR, INPUTS_UNDER_2_31],
)
@on_its_device
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    indices = indices.int()
    parts = pieces(first_order_only(features.float()), _MOST_CHANNELS, 1)
    groups = [with_safe_gradient(mx_driving[""].group_points(part, indices)) for part in parts]
    # The vendor's result is a permuted view, which autograd would forbid the caller to write to.
    return joined(groups, 1).to(features.dtype, memory_format=torch.contiguous_format, copy=True)


@backend.kernel(
    "three_interpolate",
    needs=mx_driving,
    declines=declines_without("three_interpolate", check_950=False),
    limits=[
        Limit("a 910B or 910C", lambda features: product_of(features.device) in ("A2", "A3")),
        NO_EMPTY_TENSOR,
        Limit(
            f"features with axes up to {_LONGEST_AXIS:,}",
            lambda features: max(features.shape) <= _LONGEST_AXIS,
        ),
        Limit(
            "up to 2^24 values in the features", lambda features: features.numel() <= _MOST_VALUES
        ),
    ],
)
@on_its_device
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    wide = first_order_only(features.float().contiguous())
    indices, weight = indices.int(), weight.float()
    targets = min(_LONGEST_AXIS, _MOST_VALUES // (len(wide) * max(wide.shape[1], 3)))
    parts = zip(pieces(indices, targets, 1), pieces(weight.detach(), targets, 1), strict=True)
    call = mx_driving[""].three_interpolate
    result = joined([call(wide, at.contiguous(), share.contiguous()) for at, share in parts], 2)
    if weight.requires_grad and torch.is_grad_enabled():
        zeros = _WeightGradient.apply(weight, wide.detach(), indices)  # type: ignore[no-untyped-call]
        result = result + with_safe_gradient(zeros)
    return result.to(features.dtype)


class _WeightGradient(torch.autograd.Function):
    """Gives zeros that carry the weights' gradient, which the vendor leaves out."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, features: Tensor, indices: Tensor) -> Tensor:
        ctx.save_for_backward(features, indices)
        return features.new_zeros(*features.shape[:2], indices.shape[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return weights_gradient(grad, *ctx.saved_tensors), None, None
