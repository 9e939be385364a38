"""Searches among points `[batch, points, 3]`. Indices are int32, and of equals the lower wins."""

import torch
from torch import Tensor

from compat._ops._checks.limits import check_pairs
from compat._ops._checks.tensors import check_floats, check_same_device
from compat.dispatch import Draw


def draw_clouds(
    points: int, centres: int, draw: Draw, axes: int = 3, grad: bool = False
) -> list[Tensor]:
    values = draw.raw_normal(2, axes, points).transpose(1, 2), draw.raw_normal(2, centres, axes)
    return [draw.floats(cloud, grad=grad) for cloud in values]


def draw_scene(
    batch: int, points: int, boxes: int, draw: Draw, wild: bool = True
) -> tuple[Tensor, Tensor]:
    values = draw.raw_normal(batch, boxes, 7)
    values[..., 2] -= 1
    values[..., 3:6] = values[..., 3:6].abs() + 1.5
    values[:, 3:4, 0] = 50  # This box is empty.
    cloud = draw.raw_normal(batch, 3, points).transpose(1, 2)
    if wild:
        cloud[:, 5::23, 2], cloud[:, 7::29, 0] = torch.nan, torch.inf
    return draw.floats(cloud, grad=False), draw.floats(values, grad=False)


def check_clouds(axes: int, **clouds: Tensor) -> None:
    sizes: list[int] = []  # The batch, and then each cloud's points.
    for name, cloud in clouds.items():
        check_floats(name, cloud, sizes[0] if sizes else "batch", "points", axes)
        if not sizes:
            sizes.append(cloud.shape[0])
        sizes.append(cloud.shape[1])
    check_same_device(**clouds)
    check_pairs("the search", *sizes)
