"""The grouping of pixels into text instances, under mx_driving's names."""

from torch import Tensor

from compat._ops.image.text_regions import group_by_embedding, list_regions
from compat._shared.function import Function

__all__ = ["PixelGroupFunction", "pixel_group"]


def pixel_group(
    score: Tensor,
    mask: Tensor,
    embedding: Tensor,
    kernel_label: Tensor,
    kernel_contour: Tensor,
    kernel_region_num: int,
    distance_threshold: float,
) -> list[list[float]]:
    """Give each free pixel of `mask` to the first kernel whose mean embedding is near its own.

    Unlike in mmcv, the pixel need not touch the kernel, and `kernel_contour` is not read.
    `embedding` is `[height, width, channels]`, and the other tensors are `[height, width]`. Labels
    lie below `kernel_region_num`, and 0 means none.

    Returns:
        For each label its mean score, its area, and then x and y of each of its pixels.
    """
    labels = group_by_embedding(
        mask, embedding, kernel_label, kernel_contour, kernel_region_num, distance_threshold
    )
    return list_regions(score, labels, kernel_region_num)


class PixelGroupFunction(Function):
    """The class form of `pixel_group`, which is called through `apply`."""

    apply = staticmethod(pixel_group)
