"""Overlaps of upright boxes."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import given, run
from compat.backends.onnx.boxes._shapes import upright_overlaps


@backend.kernel("box_iou")
def box_iou(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    rows = given(first) if aligned else given(first)[:, None]
    shape = first.shape[:1] if aligned else (first.shape[0], second.shape[0])
    return run(upright_overlaps(rows, given(second), mode, offset), shape, first.dtype)
