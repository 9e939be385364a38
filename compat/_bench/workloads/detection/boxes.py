"""Suppression and overlaps, at the sizes of Mask R-CNN and SECOND."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._bench.cases import Options, Plan
from compat._bench.workloads.detection import THREADS
from compat._bench.workloads.gpu._inputs import cars, image_boxes, integers, scan_of, uniform
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plans_on_any_device
from compat.mmcv.ops.diff_iou_rotated import box2corners


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for suppression and overlaps."""
    return plans_on_any_device([*_suppressions(), *_overlaps(options)], THREADS)


def _suppressions() -> Iterator[Job]:
    yield mmcv_job("nms", "5,000 boxes", lambda: (image_boxes(5000), _scores(5000), 0.7))
    yield mmcv_job("batched_nms", "5,000 boxes of 5 levels", _levels)
    yield mmcv_job("soft_nms", "1,000 boxes", lambda: (image_boxes(1000), _scores(1000), 0.5))
    yield mmcv_job("nms_match", "1,000 boxes", lambda: (_detections(1000), 0.5))
    yield mmcv_job("nms_rotated", "1,000 boxes", lambda: (_rotated(1000), _scores(1000), 0.01))
    yield mmcv_job("nms_quadri", "1,000 boxes", lambda: (_corners(1000), _scores(1000), 0.01))


def _overlaps(options: Options) -> Iterator[Job]:
    yield mmcv_job(
        "bbox_overlaps", "50 by 200,000", lambda: (image_boxes(50), image_boxes(200_000))
    )
    yield mmcv_job("bbox_overlaps", "1,000 by 20", lambda: (image_boxes(1000), image_boxes(20)))
    yield mmcv_job("box_iou_rotated", "1,000 by 100", lambda: (_rotated(1000), _rotated(100)))
    yield mmcv_job("box_iou_quadri", "1,000 by 100", lambda: (_corners(1000), _corners(100)))
    yield mmcv_job(
        "boxes_iou3d",
        "512 by 50",
        lambda: [cars(scan_of(options), 1, count)[0] for count in (512, 50)],
    )


def _scores(count: int) -> Tensor:
    return uniform(count, (0, 1))[:, 0]


def _detections(count: int) -> Tensor:
    return torch.cat([image_boxes(count), _scores(count)[:, None]], 1)


def _levels() -> tuple[Any, ...]:
    levels = integers(5, 5000, dtype=torch.int64)
    return image_boxes(5000), _scores(5000), levels, {"type": "nms", "iou_threshold": 0.7}


def _rotated(count: int) -> Tensor:
    return uniform(count, (0, 70), (-40, 40), (3, 5), (1.4, 2), (-3, 3))


def _corners(count: int) -> Tensor:
    return box2corners(_rotated(count)[None])[0].flatten(1)
