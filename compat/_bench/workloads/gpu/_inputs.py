"""Random inputs, made on the device."""

import sys

import torch
from torch import Tensor

import compat
from compat._bench.cases import Options
from compat._bench.lidar.voxels import Scan, densify, simulated_scan

# A bound on every axis, which lets the tests run each job on a CPU.
LONGEST = sys.maxsize


def size(real: int) -> int:
    """Return a real length, capped at `LONGEST`."""
    return min(real, LONGEST)


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Draw normal values."""
    return torch.randn([*map(size, shape)], dtype=dtype, device=compat.device())


def learning(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Draw normal values that need a gradient."""
    return normal(*shape, dtype=dtype).requires_grad_()


def shares(*shape: int, axis: int = -1) -> Tensor:
    """Draw weights that add up to 1 along `axis`."""
    return normal(*shape).softmax(axis)


def integers(end: int, *shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
    """Draw integers from 0 to below `end`."""
    return torch.randint(size(end), [*map(size, shape)], dtype=dtype, device=compat.device())


def uniform(rows: int, *ranges: tuple[float, float]) -> Tensor:
    """Draw a matrix with a column of uniform values for each range."""
    low, high = torch.tensor(ranges, dtype=torch.float32, device=compat.device()).T
    return torch.lerp(low, high, torch.rand(size(rows), len(ranges), device=compat.device()))


def image_boxes(count: int) -> Tensor:
    """Draw boxes (x1, y1, x2, y2) in an image of 800 by 1,344 pixels."""
    corners, sides = uniform(count, (0, 1100), (0, 600), (16, 230), (16, 200)).chunk(2, 1)
    return torch.cat([corners, corners + sides], 1)


def scan_of(options: Options) -> Scan:
    """Return the user's scan or else the simulated one, made as dense as the options ask."""
    return densify(options.scan or simulated_scan(), options.scale)


def cloud(scan: Scan, batch: int, count: int, columns: int = 3) -> Tensor:
    """Draw `[batch, count, columns]` of the scan's points, each moved a little to be distinct."""
    points = scan.points[:, :columns].to(compat.device())
    drawn = torch.randint(len(points), (size(batch), size(count)), device=points.device)
    return points[drawn] + 0.03 * normal(batch, count, columns)


def cars(scan: Scan, batch: int, count: int) -> Tensor:
    """Draw 3D boxes `[batch, count, 7]` of a car's size around points of the scan."""
    centres = cloud(scan, batch, count)
    shapes = uniform(count, (3, 5), (1.4, 2), (1.4, 2), (-3, 3)).expand(len(centres), -1, -1)
    return torch.cat([centres - centres.new_tensor([0, 0, 0.7]), shapes], 2)
