"""The IoU of rotated and 3D boxes, from the areas that mx_driving finds."""

import torch
from torch import Tensor

from compat.backends._shared.layout import joined
from compat.backends._shared.points.pairs import chunks
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.boxes._overlaps import overlap_table, overlaps_of_pairs, zero_non_finite
from compat.backends.ascend.boxes._shared_areas import OVERLAP_CALL


@backend.kernel(
    "box_iou_rotated",
    needs=mx_driving,
    declines=declines_without(OVERLAP_CALL),
    limits=[RECENT_CHIP, NO_EMPTY_TENSOR],
)
@on_its_device
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    a, a_finite = zero_non_finite(first)
    b, b_finite = zero_non_finite(second)
    finite = (a_finite if aligned else a_finite[:, None]) & b_finite
    if aligned:
        overlaps = overlaps_of_pairs(a, b, mode)
    else:
        parts = chunks(len(a), len(b), a.device)
        overlaps = joined([overlap_table(a[part], b, mode, finite[part]) for part in parts], 0)
    return torch.where(finite, overlaps, torch.nan).to(first.dtype)


@backend.kernel(
    "box_iou_3d",
    needs=mx_driving,
    declines=declines_without(OVERLAP_CALL),
    limits=[RECENT_CHIP, NO_EMPTY_TENSOR],
)
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    return box_iou_rotated(first, second, "iou", aligned)
