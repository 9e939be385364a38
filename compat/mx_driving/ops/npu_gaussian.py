"""The training targets of CenterPoint's head, but for the heatmap, under mx_driving's names."""

from torch import Tensor

from compat._ops.boxes.centre_targets import centre_targets
from compat._shared.function import Function

__all__ = ["GaussianFunction", "npu_gaussian"]


def npu_gaussian(
    boxes: Tensor,
    out_size_factor: int,
    gaussian_overlap: float,
    min_radius: int,
    voxel_size_x: float,
    voxel_size_y: float,
    pc_range_x: float,
    pc_range_y: float,
    feature_map_size_x: int,
    feature_map_size_y: int,
    norm_bbox: bool = True,
    with_velocity: bool = True,
    flip_angle: bool = False,
    max_objs: int = 500,
) -> tuple[Tensor, ...]:
    """Return each box's pixel, the radius of its Gaussian, and the values to regress there.

    Args:
        boxes: `[boxes, columns]` of (x, y, z, dx, dy, dz, yaw) and any further columns.
        out_size_factor: The voxels along a pixel's side.
        gaussian_overlap: The IoU that a box must keep when it is moved by the radius.
        min_radius: The least radius, in pixels.
        voxel_size_x: A voxel's side along x.
        voxel_size_y: A voxel's side along y.
        pc_range_x: Where the map starts along x.
        pc_range_y: Where the map starts along y.
        feature_map_size_x: The map's width.
        feature_map_size_y: The map's height.
        norm_bbox: Whether to give the logarithms of the sizes.
        with_velocity: Accepted and ignored, as in mx_driving. Further columns are always kept.
        flip_angle: Whether the yaw's cosine comes before its sine.
        max_objs: Only the first so many boxes are read.

    Returns:
        center_int: Each box's pixel (x, y), as int32 `[boxes, 2]`.
        radius: int32 `[boxes]`.
        mask: uint8 flags `[max_objs]` of the boxes that have an area and lie on the map.
        ind: Their places in the flattened map, as int64 `[max_objs]`, and otherwise 0.
        anno_box: Their two offsets in the pixel, z, sizes, sine, cosine and further columns, as
            `[max_objs, columns + 1]`, and otherwise 0.
    """
    targets = centre_targets(
        boxes,
        origin=(pc_range_x, pc_range_y),
        voxel_size=(voxel_size_x, voxel_size_y),
        stride=out_size_factor,
        map_size=(feature_map_size_x, feature_map_size_y),
        overlap=gaussian_overlap,
        min_radius=min_radius,
        log_sizes=norm_bbox,
        cosine_first=flip_angle,
        most=max_objs,
    )
    return tuple(targets)


class GaussianFunction(Function):
    """The class form of `npu_gaussian`, which is called through `apply`."""

    apply = staticmethod(npu_gaussian)
