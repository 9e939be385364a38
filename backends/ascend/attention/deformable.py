"""Deformable attention by mx_driving, cut into calls of 8 heads, 256 channels and 64 samples."""

import torch
from torch import Tensor

from compat._base.devices import device_name, product_of
from compat.backends import Limit
from compat.backends._shared.layout import added, joined, padded_to, pieces, trimmed_to
from compat.backends._shared.vendor_autograd import with_safe_gradient
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import mx_driving, on_its_device

_MOST_HEADS, _MOST_DEPTH, _MOST_SAMPLES = 8, 256, 64


def _has_kernel(value: Tensor) -> bool:
    return product_of(value.device) is not None or "310P" in device_name(value.device)


def _has_backward_if_needed(value: Tensor, locations: Tensor, weights: Tensor) -> bool:
    learns = torch.is_grad_enabled() and any(t.requires_grad for t in (value, locations, weights))
    return not learns or product_of(value.device) is not None


def _most_values(value: Tensor, weights: Tensor) -> int:
    """Return the size of the largest tensor in one of the vendor's calls."""
    batch, rows, heads, depth = value.shape
    values_in_a_row = min(heads, _MOST_HEADS) * min(depth + 7, _MOST_DEPTH)
    return max(batch * max(rows, weights.shape[1]) * values_in_a_row, weights.numel())


@backend.kernel(
    "deformable_attention",
    needs=mx_driving,
    limits=[
        Limit("a 310P, 910B, 910C or 950", _has_kernel),
        Limit("no gradient on a 310P", _has_backward_if_needed),
        NO_EMPTY_TENSOR,
        under_2_31("values in a tensor", _most_values),
    ],
)
@on_its_device
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype, depth = value.dtype, value.shape[3]
    # The vendor would round the locations to the value's dtype.
    all_half = dtype == locations.dtype == weights.dtype == torch.float16
    if not (all_half and weights.shape[3] * weights.shape[4] <= _MOST_SAMPLES):
        value, locations, weights = value.float(), locations.float(), weights.float()
    locations = locations.nan_to_num(-2, -2, -2)  # Outside every level.
    by_heads = [
        pieces(tensor, _MOST_HEADS, 2) for tensor in (padded_to(8, value), locations, weights)
    ]
    outputs = [
        joined(
            [_attend(part, shapes, starts, *samples) for part in pieces(heads, _MOST_DEPTH, 3)], 3
        )
        for heads, *samples in zip(*by_heads, strict=True)
    ]
    return trimmed_to(depth, joined(outputs, 2)).flatten(2).to(dtype)


def _attend(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Attend with heads and channels that fit one call, adding up runs of levels and points."""
    value, outputs = value.contiguous(), []
    tables = [pieces(table, _MOST_SAMPLES, 0) for table in (shapes, starts)]
    by_levels = [pieces(tensor, _MOST_SAMPLES, 3) for tensor in (locations, weights)]
    for sizes, firsts, *samples in zip(*tables, *by_levels, strict=True):
        by_points = [pieces(tensor, _MOST_SAMPLES // len(sizes), 4) for tensor in samples]
        for part in zip(*by_points, strict=True):
            arguments = [tensor.contiguous() for tensor in (sizes, firsts, *part)]
            output = mx_driving[""].multi_scale_deformable_attn(value, *arguments)
            outputs.append(with_safe_gradient(output))
    return added(outputs).reshape(*weights.shape[:3], value.shape[3])
