"""The expansion of text kernels, for PSENet."""

from typing import Any

from compat._ops.image import text_regions
from compat.mmcv.ops._text_maps import as_tensors

__all__ = ["contour_expand"]


def contour_expand(
    kernel_mask: Any, internal_kernel_label: Any, min_kernel_area: int, kernel_num: int
) -> list[list[int]]:
    """Each pixel's instance. The masks, `[kernels, height, width]`, run from large to small."""
    masks, labels = as_tensors(kernel_mask, internal_kernel_label)
    return text_regions.contour_expand(masks, labels, min_kernel_area, kernel_num).tolist()
