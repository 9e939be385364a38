"""PAN's pixel aggregation."""

from typing import Any

from compat._ops.image import text_regions
from compat.mmcv.ops._text_maps import as_tensors

__all__ = ["pixel_group"]


def pixel_group(
    score: Any,
    mask: Any,
    embedding: Any,
    kernel_label: Any,
    kernel_contour: Any,
    kernel_region_num: int,
    distance_threshold: float,
) -> list[list[float]]:
    """For each label: its mean score, its number of pixels, and then x and y of each pixel."""
    score, mask, embedding, seeds, contour = as_tensors(
        score, mask, embedding, kernel_label, kernel_contour
    )
    labels = text_regions.pixel_group(
        mask, embedding, seeds, contour, kernel_region_num, distance_threshold
    )
    return text_regions.list_regions(score, labels, kernel_region_num)
