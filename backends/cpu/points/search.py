from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.pairs import widen_both
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends.cpu import backend
from compat.backends.cpu._native import native


@backend.kernel("ball_query")
def ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    return _ball_query(xyz, centres, min_radius, max_radius, count)


@backend.kernel("knn")
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return _nearest(xyz, centres, k).transpose(1, 2).contiguous()


@backend.kernel("three_nn")
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    return three_nearest(_nearest, target, source)


@backend.kernel("chamfer_distance")
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return nearest_both_ways(_nearest, xyz1, xyz2)


def as_columns(xyz: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    xyz, centres = widen_both(xyz, centres)
    return xyz.transpose(1, 2).contiguous(), centres.contiguous()


def _fake_rows(xyz: Tensor, centres: Tensor, *options: Any) -> Tensor:
    return centres.new_empty(*centres.shape[:2], options[-1], dtype=torch.int32)


@library_op("ball_query", fake=_fake_rows)
def _ball_query(xyz: Tensor, centres: Tensor, low: float, high: float, count: int) -> Tensor:
    return native().ball_query(*as_columns(xyz, centres), low, high, count)


@library_op("nearest_points", fake=_fake_rows)
def _nearest(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return native().nearest_points(*as_columns(xyz, centres), k)
