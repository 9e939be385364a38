"""Greedy and soft NMS in C++, through wrappers that other backends use on the host too."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends._shared.boxes import compiled_nms
from compat.backends._shared.boxes.nms import fake_kept
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native

backend.kernel("nms")(compiled_nms.nms)
backend.kernel("nms_rotated")(compiled_nms.nms_rotated)
backend.kernel("soft_nms")(compiled_nms.soft_nms)


@backend.kernel("nms_match")
def nms_match(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    return _nms_match(widen(boxes.detach()), scores.detach().double(), threshold)


def _fake_groups(boxes: Tensor) -> tuple[Tensor, Tensor]:
    sizes = fake_kept(boxes)
    return sizes.new_empty(boxes.shape[0]), sizes


@library_op("nms_match", fake=_fake_groups)
def _nms_match(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    return native().nms_match(*dense(boxes, scores), threshold)
