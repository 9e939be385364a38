"""Suppression and overlaps, at the sizes of Mask R-CNN, RetinaNet and OpenPCDet's detectors."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._bench.cases import Options, Plan
from compat._bench.lidar.voxels import Scan
from compat._bench.workloads.gpu._inputs import (
    cars,
    cloud,
    image_boxes,
    integers,
    learning,
    normal,
    scan_of,
    uniform,
)
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plain, plans, torchvision


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for suppression, overlaps, points in boxes and focal loss."""
    return plans(_jobs(scan_of(options)))


def _jobs(scan: Scan) -> Iterator[Job]:
    for count in (1000, 20_000):
        peers = {"torchvision": torchvision(_nms)}
        yield mmcv_job("nms", f"{count:,} boxes", partial(_nms_inputs, count), peers)
    for classes in (5, 80):
        peers = {"torchvision": torchvision(_batched_nms)}
        inputs = partial(_batched_nms_inputs, classes)
        yield mmcv_job("batched_nms", f"5,000 boxes of {classes} classes", inputs, peers)
    yield mmcv_job("nms_rotated", "2,000 boxes", lambda: (_rotated(2000), normal(2000), 0.1))
    yield mmcv_job("nms3d", "4,096 boxes", lambda: (cars(scan, 1, 4096)[0], normal(4096), 0.7))
    yield mmcv_job(
        "bbox_overlaps",
        "50 by 200,000",
        lambda: (image_boxes(50), image_boxes(200_000)),
        compiles=True,
    )
    yield mmcv_job("box_iou_rotated", "100 by 20,000", lambda: (_rotated(100), _rotated(20_000)))
    yield mmcv_job(
        "boxes_iou3d", "512 by 50", lambda: (cars(scan, 1, 512)[0], cars(scan, 1, 50)[0])
    )
    for op in ("points_in_boxes_part", "points_in_boxes_all"):
        title = "4 by 16,384 points in 100 boxes"
        yield mmcv_job(
            op, title, lambda: (cloud(scan, 4, 16384), cars(scan, 4, 100)), compiles=True
        )
    yield mmcv_job(
        "sigmoid_focal_loss",
        "200,000 anchors of 80 classes",
        lambda: (learning(200_000, 80), integers(81, 200_000, dtype=torch.int64), 2.0, 0.25),
        {"plain torch": plain(_focal_loss)},
        trains=True,
    )


def _nms_inputs(count: int) -> tuple[Any, ...]:
    return image_boxes(count), normal(count), 0.7


def _batched_nms_inputs(classes: int) -> tuple[Any, ...]:
    labels = integers(classes, 5000, dtype=torch.int64)
    return image_boxes(5000), normal(5000), labels, {"type": "nms", "iou_threshold": 0.5}


def _rotated(count: int) -> Tensor:
    return uniform(count, (0, 1024), (0, 1024), (10, 120), (10, 60), (-1.5, 1.5))


def _with_scores(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Return what mmcv's NMS does, from the kept rows that are all that torchvision's gives."""
    return torch.cat([boxes[kept], scores[kept, None]], 1), kept


def _nms(ops: Any, boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    return _with_scores(boxes, scores, ops.nms(boxes, scores, threshold))


def _batched_nms(
    ops: Any, boxes: Tensor, scores: Tensor, labels: Tensor, settings: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    kept = ops.batched_nms(boxes, scores, labels, settings["iou_threshold"])
    return _with_scores(boxes, scores, kept)


def _focal_loss(logits: Tensor, labels: Tensor, gamma: float, alpha: float) -> Tensor:
    positive = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    signed = torch.where(positive, logits, -logits)
    weights = torch.where(positive, alpha, 1 - alpha) * (-signed).sigmoid() ** gamma
    return -(weights * torch.nn.functional.logsigmoid(signed)).sum() / len(logits)
