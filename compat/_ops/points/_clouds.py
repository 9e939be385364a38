"""The input check and the sample inputs that the point cloud ops share."""

import torch
from torch import Tensor

from compat._ops._checks.limits import check_pairs
from compat._ops._checks.tensors import check_floats, check_same_device
from compat.dispatch import Draw


def draw_clouds(
    points: int, centres: int, draw: Draw, axes: int = 3, grad: bool = False
) -> list[Tensor]:
    """Draw two batches of two clouds: strided `[2, points, axes]`, and `[2, centres, axes]`."""
    values = draw.raw_normal(2, axes, points).transpose(1, 2), draw.raw_normal(2, centres, axes)
    return [draw.floats(cloud, grad=grad) for cloud in values]


def draw_scene(
    batch: int, points: int, boxes: int, draw: Draw, wild: bool = True
) -> tuple[Tensor, Tensor]:
    """Draw points `[batch, points, 3]` and boxes `[batch, boxes, 7]` that hold some of them.

    If `wild`, some of the points are not finite.
    """
    values = draw.raw_normal(batch, boxes, 7)
    values[..., 2] -= 1
    values[..., 3:6] = values[..., 3:6].abs() + 1.5
    values[:, 3:4, 0] = 50  # This box is empty.
    cloud = draw.raw_normal(batch, 3, points).transpose(1, 2)
    if wild:
        cloud[:, 5::23, 2], cloud[:, 7::29, 0] = torch.nan, torch.inf
    return draw.floats(cloud, grad=False), draw.floats(values, grad=False)


def check_clouds(axes: int, **clouds: Tensor) -> None:
    """Check clouds `[batch, points, axes]` of one batch and device, and the size of a search."""
    sizes: list[int] = []  # The batch, and then each cloud's points.
    for name, cloud in clouds.items():
        check_floats(name, cloud, sizes[0] if sizes else "batch", "points", axes)
        if not sizes:
            sizes.append(cloud.shape[0])
        sizes.append(cloud.shape[1])
    check_same_device(**clouds)
    check_pairs("the search", *sizes)
