"""All the training targets of one CenterPoint head, under mx_driving's names."""

from collections.abc import Sequence

from torch import Tensor

from compat._ops.boxes.centre_targets import centre_targets, draw_gaussians

__all__ = ["npu_assign_target_of_single_head"]


def npu_assign_target_of_single_head(
    boxes: Tensor,
    cur_class_id: Tensor,
    num_classes: int,
    out_size_factor: int,
    gaussian_overlap: float,
    min_radius: int,
    voxel_size: Sequence[float],
    pc_range: Sequence[float],
    feature_map_size: Sequence[int],
    norm_bbox: bool = True,
    with_velocity: bool = True,
    flip_angle: bool = False,
    max_objs: int = 500,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Run `npu_gaussian`, and draw its Gaussians with `npu_draw_gaussian_to_heatmap`.

    The arguments are theirs. The three sequences start with x and y.

    Returns:
        heatmap: float32 `[num_classes, height, width]`.
        anno_box: `[max_objs, columns + 1]`.
        ind: int64 `[max_objs]`.
        mask: uint8 `[max_objs]`.
    """
    centres, radii, mask, pixels, rows = centre_targets(
        boxes,
        origin=pc_range,
        voxel_size=voxel_size,
        stride=out_size_factor,
        map_size=feature_map_size,
        overlap=gaussian_overlap,
        min_radius=min_radius,
        log_sizes=norm_bbox,
        cosine_first=flip_angle,
        most=max_objs,
    )
    heatmap = draw_gaussians(mask, cur_class_id, centres.T, radii, feature_map_size, num_classes)
    return heatmap, rows, pixels, mask
