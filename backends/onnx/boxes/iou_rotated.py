"""Overlaps of rotated boxes, 3D boxes and quadrilaterals. Only pairs that lie near are compared."""

import math

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import full, given, op, run, where
from compat.backends.onnx.boxes import _shapes
from compat.backends.onnx.boxes._shapes import Shape, is_broken, may_overlap, paired_overlaps


@backend.kernel("box_iou_rotated")
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    return _overlaps(_shapes.ROTATED, first, second, mode, aligned)


@backend.kernel("box_iou_3d")
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    return _overlaps(_shapes.CUBOID, first, second, "iou", aligned)


@backend.kernel("box_iou_quadri")
def box_iou_quadri(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    return _overlaps(_shapes.QUADRILATERAL, first, second, mode, aligned)


def _overlaps(shape: Shape, first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    a, b = given(first), given(second)
    if aligned:
        overlaps = where(is_broken(a) | is_broken(b), math.nan, paired_overlaps(shape, a, b, mode))
        return run(overlaps, first.shape[:1], first.dtype)
    pairs = op("NonZero", may_overlap(shape, a, b), dtype=torch.int64)
    near = paired_overlaps(shape, a.take(pairs[0]), b.take(pairs[1]), mode)
    table = op("ScatterND", full(0.0, a.size(0), b.size(0)), pairs.permute(1, 0), near)
    table = where(is_broken(a)[:, None] | is_broken(b), math.nan, table)
    return run(table, (first.shape[0], second.shape[0]), first.dtype)
