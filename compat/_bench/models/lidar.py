"""The voxels and sparse layers of SECOND on KITTI and of CenterPoint on nuScenes."""

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from compat._bench.lidar.street import simulate_street
from compat._bench.lidar.voxels import KITTI, NUSCENES, Settings
from compat._bench.models._inputs import count, normal, weight
from compat._bench.models.layer import Layer
from compat._ops.sparse import (
    Window,
    make_window,
    sparse_conv,
    strided_geometry,
    submanifold_geometry,
)
from compat._ops.voxels.voxelize import voxelize
from compat.dispatch import Draw

_BATCH = 4
_CUBE = make_window(3, 3)
# Each leads from one stage's sites to the next's.
_STRIDED = (
    make_window(3, 3, 2, 1),
    make_window(3, 3, 2, 1),
    make_window(3, 3, 2, (0, 1, 1)),
    make_window(3, (3, 1, 1), (2, 1, 1)),
)
_Shape = tuple[int, ...]


@dataclass(frozen=True)
class _Dataset:
    """A data set whose samples are `sweeps` of the simulated street, in so many `directions`."""

    settings: Settings
    columns: int
    sweeps: int
    directions: int
    most_voxels: int

    def points(self, sample: int) -> Tensor:
        street = torch.nn.functional.pad(simulate_street(), (0, self.columns - 4))
        views = []
        for direction in range(self.directions):
            angle = 0.05 * sample + 2 * math.pi * direction / self.directions
            cos, sin = math.cos(angle), math.sin(angle)
            turned = street.clone()
            turned[:, :2] = street[:, :2] @ street.new_tensor([[cos, sin], [-sin, cos]])
            for sweep in range(self.sweeps):
                views.append(turned.clone())
                views[-1][:, 0] += 0.13 * sweep
        points = torch.cat(views)
        return points[: count(len(points))]


def _voxel_arguments(data: _Dataset, points: Tensor) -> tuple[Any, ...]:
    return points, data.settings.grid, data.most_voxels, data.settings.points_per_voxel


def _voxels(data: _Dataset, draw: Draw) -> tuple[Any, ...]:
    return _voxel_arguments(data, draw.floats(data.points(0), grad=False))


@cache
def _sites(data: _Dataset, stage: int, most_voxels: int) -> tuple[Tensor, _Shape]:
    """Return a batch's sites and their grid, at a stage counted from 0."""
    if stage:
        indices, shape = _sites(data, stage - 1, most_voxels)
        geometry = strided_geometry(indices, shape, _BATCH, _STRIDED[stage - 1])
        return geometry.out_indices, geometry.out_shape
    samples = []
    for sample in range(_BATCH):
        cells = voxelize(*_voxel_arguments(data, data.points(sample)))[1][:most_voxels]
        samples.append(torch.nn.functional.pad(cells, (1, 0), value=sample))
    x, y, z = data.settings.grid.cells
    return torch.cat(samples), (z + 1, y, x)


def _convolution(
    data: _Dataset, stage: int, window: Window, inputs: int, outputs: int, inverse: bool = False
) -> Layer:
    def make(draw: Draw) -> tuple[Any, ...]:
        indices, shape = _sites(data, stage, count(data.most_voxels))
        fed, _ = _sites(data, stage + 1 if inverse else stage, count(data.most_voxels))
        taps = weight(draw, outputs, *window.size, inputs)
        return normal(draw, len(fed), inputs), taps, indices, shape

    def convolve(features: Tensor, taps: Tensor, indices: Tensor, shape: _Shape) -> Any:
        build = submanifold_geometry if window == _CUBE else strided_geometry
        geometry = build(indices, shape, _BATCH, window)
        return sparse_conv(features, taps, None, geometry, inverse), geometry.out_indices

    return Layer("sparse_conv", make, convolve)


def _backbone(data: _Dataset, widths: tuple[int, ...]) -> dict[str, Layer]:
    """Return a backbone's layers by name. Those that repeat within a stage are listed once."""
    layers = {
        "voxels": Layer("voxelize", partial(_voxels, data)),
        "input layer": _convolution(data, 0, _CUBE, data.columns, widths[0]),
    }
    for stage, (window, width) in enumerate(zip(_STRIDED, widths, strict=False)):
        layers[f"stage {stage + 1}"] = _convolution(data, stage, _CUBE, width, width)
        strided = _convolution(data, stage, window, width, widths[stage + 1])
        layers[f"stride after stage {stage + 1}"] = strided
    return layers


_KITTI = _Dataset(KITTI, columns=4, sweeps=1, directions=1, most_voxels=16_000)
_NUSCENES = _Dataset(NUSCENES, columns=5, sweeps=10, directions=4, most_voxels=160_000)

SECOND = _backbone(_KITTI, (16, 32, 64, 64, 128)) | {
    # Part-A2 puts a decoder on the same backbone.
    "inverse to stage 2": _convolution(_KITTI, 1, _STRIDED[1], 64, 32, inverse=True),
}
CENTERPOINT = _backbone(_NUSCENES, (16, 32, 64, 128, 128))
