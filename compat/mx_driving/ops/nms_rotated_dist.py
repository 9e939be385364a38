"""Suppression of rotated boxes by distance, and a layer around it, under mx_driving's names."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from torch import Tensor, nn

from compat._ops.boxes.detections import Selection, select_detections
from compat._ops.boxes.distance_nms import nms_by_projection
from compat._shared.function import Function

__all__ = ["NmsRotatedDistFunction", "NmsRotatedDistModel", "nms_rotated_dist"]


def nms_rotated_dist(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return the int64 rows, best first, of the boxes that lie out of reach of better kept ones.

    `boxes` is `[boxes, 5]` of (x, y, w, h, radians), and `scores` is `[boxes]`. A kept box reaches
    the centres within its whole `w` and `h` along its axes, whose angle turns from +x towards -y.
    An `iou_threshold` of 0.5 or more suppresses nothing, and any lower one means the same.
    """
    return nms_by_projection(boxes, scores, iou_threshold)


class NmsRotatedDistModel(nn.Module):
    """A layer that filters 3D detections by range and confidence, and then suppresses them.

    Args:
        nms_cfg: A dictionary with any of these keys.

            - `nms_type`: 0 for the footprints' IoU, 1 for the share of the kept box's footprint, or
              2, the default, for `nms_rotated_dist`.
            - `iou_threshold`: 0.2 by default.
            - `max_num_output`: How many to keep in a sample, 20 by default.
            - `vcs_range`: The (x1, y1, x2, y2) that a centre must lie in.
            - `class_confidences`: Each label's least score. Other labels are dropped.
            - `category`: With 1, each label is suppressed apart, and the results come by label.
            - `with_nms_labels`: The only labels that are then suppressed.
            - `class_ids`: The same, and it also sets `category` to 1.
            - `task_type`: With 0, the labels up to 4 count as one, the vehicles.
            - `delete_small`: With 1, a large vehicle ranks higher, and types 0 and 1 take the share
              of the smaller footprint.
    """

    def __init__(self, nms_cfg: Mapping[str, Any]) -> None:
        super().__init__()
        self.nms_cfg = nms_cfg

    def forward(
        self, bboxes: Tensor, scores: Tensor, labels: Tensor, pred_queries: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Return the kept rows of each argument, with the labels as int32.

        `bboxes` is `[batch, boxes, 7 or more]`, and `pred_queries` is `[batch, boxes, channels]`.
        `scores` and `labels` are `[batch, boxes]`, perhaps with a last axis of 1. All may lack the
        batch axis. A batch of several samples is padded with zeros to `max_num_output` rows, and
        its counts, `[batch, 1]`, come last.
        """
        known = [field.name for field in fields(Selection)]
        settings = {name: self.nms_cfg[name] for name in known if name in self.nms_cfg}
        if (class_ids := self.nms_cfg.get("class_ids")) is not None:
            settings.update(category=1, with_nms_labels=class_ids)
        return select_detections(bboxes, scores, labels, pred_queries, Selection(**settings))


class NmsRotatedDistFunction(Function):
    """The class form of `nms_rotated_dist`, which is called through `apply`."""

    apply = staticmethod(nms_rotated_dist)
