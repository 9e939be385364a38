"""A scan's voxels, and its points in boxes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import compat
from compat._bench.cases import Options, Plan
from compat._bench.lidar.voxels import Scan
from compat._bench.workloads.detection import THREADS
from compat._bench.workloads.gpu._inputs import cars, scan_of, size
from compat._bench.workloads.gpu._jobs import Job, mmcv_job, plans_on_any_device


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for voxels and for points in boxes."""
    return plans_on_any_device(_jobs(scan_of(options)), THREADS)


def _jobs(scan: Scan) -> Iterator[Job]:
    yield mmcv_job("voxelization", "hard", partial(_in_voxels, scan, 5, 16000))
    yield mmcv_job("voxelization", "dynamic", partial(_in_voxels, scan, -1, -1))
    yield mmcv_job("points_in_boxes_cpu", "50 boxes", partial(_in_boxes, scan, 50, "cpu"))
    many = partial(_in_boxes, scan, 1000, compat.device().type)
    yield mmcv_job("points_in_boxes_part", "1,000 boxes", many)


def _in_voxels(scan: Scan, *limits: int) -> tuple[Any, ...]:
    points = scan.points[: size(len(scan.points))].to(compat.device()).contiguous()
    return points, scan.settings.voxel_size, scan.settings.bounds, *limits


def _in_boxes(scan: Scan, boxes: int, device: str) -> tuple[Any, ...]:
    points = scan.points[None, : size(len(scan.points)), :3]
    return points.to(device).contiguous(), cars(scan, 1, boxes).to(device)
