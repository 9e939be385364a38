"""PSENet's expansion of text kernels into whole text instances."""

from typing import Any

from compat._ops.image import text_regions
from compat.mmcv.ops._text_maps import as_tensors

__all__ = ["contour_expand"]


def contour_expand(
    kernel_mask: Any, internal_kernel_label: Any, min_kernel_area: int, kernel_num: int
) -> list[list[int]]:
    """Grow labelled seeds through a mask, and return the text instance of each pixel.

    The seeds spread up, down, left and right, breadth first, and a pixel goes to the first that
    reaches it. The maps may be tensors on any device or NumPy arrays, and the work is done on the
    CPU.

    Args:
        kernel_mask: `[kernels, height, width]`, nonzero inside text, from the largest kernel to the
            smallest. As in mmcv, the seeds grow only through the first, and not at all if it is the
            only one.
        internal_kernel_label: The seeds, `[height, width]` in int32 or int64, with 0 for the
            background.
        min_kernel_area: Seeds of fewer pixels than this are dropped.
        kernel_num: The largest label that a seed may have.

    Returns:
        Each pixel's label, or 0, as a list of `height` lists of `width` integers.

    Raises:
        ValueError: If a label is negative or above `kernel_num`.
    """
    masks, labels = as_tensors(kernel_mask, internal_kernel_label)
    return text_regions.contour_expand(masks, labels, min_kernel_area, kernel_num).tolist()
