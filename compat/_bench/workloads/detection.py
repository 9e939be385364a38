"""mmcv's commonest ops that have a CPU build, at the sizes of Mask R-CNN and SECOND."""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import compat
import compat.mmcv.ops as ours
from compat._bench.cases import Contest, Options
from compat._bench.lidar.voxels import simulated_scan
from compat._bench.workloads import Unavailable, optional

SHRINK = 1


def bench(options: Options) -> Iterator[Contest | str]:
    """Yield a contest for each op against a compiled mmcv, or else the reference."""
    try:
        theirs = optional("mmcv.ops")
    except Unavailable as error:
        theirs = None
        yield f"No comparison with a compiled mmcv: {error}."
    for title, job in _jobs(options):
        if theirs is None:
            peers = {"plain torch": compat.use_backend("reference")(partial(job, ours))}
        else:
            peers = {"mmcv": partial(job, theirs)}
        yield Contest(title, partial(job, ours), peers, threads=2)


def _jobs(options: Options) -> Iterator[tuple[str, Callable[[ModuleType], Any]]]:
    generator = torch.Generator().manual_seed(0)

    def uniform(rows: int, *ranges: tuple[float, float]) -> Tensor:
        low, high = torch.tensor(ranges, dtype=torch.float32).T
        values = torch.rand(rows // SHRINK, len(ranges), generator=generator)
        return torch.lerp(low, high, values).to(compat.device())

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(compat.device())

    corners, sides = uniform(5000, (0, 1100), (0, 600), (16, 230), (16, 200)).chunk(2, 1)
    boxes = torch.cat([corners, corners + sides], 1)
    scores, levels = uniform(5000, (0, 1), (0, 5)).unbind(1)
    scores, some = scores.contiguous(), 1000 // SHRINK
    yield "nms, 5,000 boxes", lambda ops: ops.nms(boxes, scores, 0.7)
    grouped = boxes, scores, levels.long(), {"type": "nms", "iou_threshold": 0.7}
    yield "batched_nms, 5,000 boxes of 5 levels", lambda ops: ops.batched_nms(*grouped)
    yield "soft_nms, 1,000 boxes", lambda ops: ops.soft_nms(boxes[:some], scores[:some], 0.5)
    cars = uniform(1000, (0, 70), (-40, 40), (3, 5), (1.4, 2), (-3, 3))
    yield "nms_rotated, 1,000 boxes", lambda ops: ops.nms_rotated(cars, scores[:some], 0.01)
    yield "box_iou_rotated, 1,000 by 100", lambda ops: ops.box_iou_rotated(cars, cars[:100])

    channels = max(256 // SHRINK, 1)
    rois = torch.nn.functional.pad(boxes[: 512 // SHRINK], (1, 0))
    yield from _both_passes(
        "roi_align, 512 RoIs on 256 by 100 by 168",
        lambda ops, x: ops.roi_align(x, rois, (7, 7), 1 / 8, 0, "avg", True),
        normal(1, channels, 100, 168),
    )
    image, weight = normal(1, channels, 50, 84), normal(channels, channels, 3, 3)
    offsets, mask = normal(1, 18, 50, 84), normal(1, 9, 50, 84).sigmoid()
    yield from _both_passes(
        "deform_conv2d, 256 by 50 by 84",
        lambda ops, *tensors: ops.deform_conv2d(*tensors, 1, 1),
        image,
        offsets,
        weight,
    )
    yield from _both_passes(
        "modulated_deform_conv2d, 256 by 50 by 84",
        lambda ops, *tensors: ops.modulated_deform_conv2d(*tensors, None, 1, 1),
        image,
        offsets,
        mask,
        weight,
    )

    scan = options.scan or simulated_scan()
    points = scan.points[::SHRINK].to(compat.device(), copy=True).contiguous()
    grid = points, scan.settings.voxel_size, scan.settings.bounds
    yield "voxelization, hard", lambda ops: ops.voxelization(*grid, 5, 16000)
    yield "voxelization, dynamic", lambda ops: ops.voxelization(*grid, -1, -1)
    solids = uniform(50 * SHRINK, (0, 70), (-40, 40), (-2, -1), (3, 5), (1, 2), (1, 2), (-3, 3))
    inside = points[None, :, :3].cpu(), solids[None].cpu()
    yield "points_in_boxes_cpu, 50 boxes", lambda ops: ops.points_in_boxes_cpu(*inside)


def _both_passes(
    title: str, call: Callable[..., Tensor], *inputs: Tensor
) -> Iterator[tuple[str, Callable[[ModuleType], object]]]:
    def train(ops: ModuleType) -> object:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = call(ops, *leaves)
        return torch.autograd.grad(output, leaves, output.detach())

    yield f"{title}, forward", lambda ops: call(ops, *inputs)
    yield f"{title}, forward and backward", train
