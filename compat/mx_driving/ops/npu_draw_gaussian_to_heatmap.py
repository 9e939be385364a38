"""The drawing of CenterPoint's heatmap, under mx_driving's names."""

from torch import Tensor

from compat._ops.boxes.centre_targets import draw_gaussians
from compat._shared.function import Function

__all__ = ["DrawGaussianToHeatmapFunction", "npu_draw_gaussian_to_heatmap"]


def npu_draw_gaussian_to_heatmap(
    mask: Tensor,
    cur_class_id: Tensor,
    center_int: Tensor,
    radius: Tensor,
    feature_map_size_x: int,
    feature_map_size_y: int,
    num_classes: int,
) -> Tensor:
    """Return the largest of each class's Gaussians, as float32 `[num_classes, height, width]`.

    Args:
        mask: Flags of the boxes to draw, `[boxes]` or longer.
        cur_class_id: Each box's class, counted from 1. A box with any other is not drawn.
        center_int: Integers `[2, boxes]`, with x and then y. `npu_gaussian` gives the transpose.
        radius: Integers `[boxes]`. A Gaussian fills a square of `2 * radius + 1` pixels.
        feature_map_size_x: The width.
        feature_map_size_y: The height.
        num_classes: The number of planes.
    """
    size = feature_map_size_x, feature_map_size_y
    return draw_gaussians(mask, cur_class_id, center_int, radius, size, num_classes)


class DrawGaussianToHeatmapFunction(Function):
    """The class form of `npu_draw_gaussian_to_heatmap`, which is called through `apply`."""

    apply = staticmethod(npu_draw_gaussian_to_heatmap)
