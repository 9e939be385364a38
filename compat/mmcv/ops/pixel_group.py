"""PAN's aggregation of pixels into text instances."""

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
    """Grow text kernels over the nearby pixels with similar embeddings, and list each instance.

    A kernel spreads from its contour up, down, left and right, breadth first, and a pixel goes to
    the first kernel that reaches and accepts it. The maps may be tensors on any device or NumPy
    arrays, and the work is done on the CPU.

    Args:
        score: Each pixel's confidence, `[height, width]`.
        mask: `[height, width]`, nonzero at the pixels that a kernel may take.
        embedding: `[height, width, channels]`.
        kernel_label: The kernels, `[height, width]` in int32 or int64, with 0 for the background.
        kernel_contour: `[height, width]`, nonzero at the kernels' pixels from which they spread.
        kernel_region_num: The number of labels, counting the background.
        distance_threshold: A kernel accepts a pixel whose embedding is nearer than this, by
            Euclidean distance, to the kernel's mean embedding before it grew.

    Returns:
        A list of floats for each label, `[mean score, pixels, x1, y1, x2, y2, ...]`, with the
        pixels row by row. That of the background is `[0.0, 0.0]`.

    Raises:
        ValueError: If a kernel's label is negative, or not below `kernel_region_num`.
    """
    score, mask, embedding, seeds, contour = as_tensors(
        score, mask, embedding, kernel_label, kernel_contour
    )
    labels = text_regions.pixel_group(
        mask, embedding, seeds, contour, kernel_region_num, distance_threshold
    )
    return text_regions.list_regions(score, labels, kernel_region_num)
