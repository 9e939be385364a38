"""Turns points into a network's input."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from compat._base.user_errors import CommandError, FileError, printable
from compat._bench.lidar.street import simulate_street
from compat._ops.voxels.voxelize import VoxelGrid, make_voxel_grid, voxelize

FEATURES = 4
MAX_VOXELS = 400_000


@dataclass(frozen=True)
class Settings:
    """How a data set's scans are cut into voxels. Lengths are in metres, in the order x, y, z."""

    name: str
    voxel_size: tuple[float, float, float]
    bounds: tuple[float, float, float, float, float, float]
    points_per_voxel: int

    @property
    def grid(self) -> VoxelGrid:
        """The grid of these voxels over the bounds."""
        return make_voxel_grid(self.voxel_size, self.bounds)

    def __str__(self) -> str:
        spans = zip("xyz", self.bounds[:3], self.bounds[3:], strict=True)
        limits = ", ".join(f"{axis} {low:g} to {high:g}" for axis, low, high in spans)
        return f"the {self.name} range ({limits} m)"


KITTI = Settings("KITTI", (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5)
NUSCENES = Settings("nuScenes", (0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 10)


@dataclass(frozen=True)
class Scan:
    """The points in range (x, y, z, intensity), each voxel's mean point, and its site."""

    settings: Settings
    points: Tensor
    features: Tensor
    indices: Tensor
    description: tuple[str, ...] = ()
    samples: int = 1

    def to(self, device: torch.device, dtype: torch.dtype) -> "Scan":
        """Return the scan with its voxels on `device`, and their features in `dtype`."""
        features, indices = self.features.to(device, dtype), self.indices.to(device)
        return replace(self, features=features, indices=indices)

    def repeated(self, samples: int) -> "Scan":
        """Return a batch of so many copies of the scan's voxels."""
        indices = self.indices.repeat(samples, 1)
        indices[:, 0] = torch.arange(samples).repeat_interleave(len(self.indices))
        features = self.features.repeat(samples, 1)
        return replace(self, features=features, indices=indices, samples=samples)

    def sparse_tensor(self, library: ModuleType, features: Tensor | None = None) -> Any:
        """Return `library`'s sparse tensor of the voxels, with their own features or these."""
        features = self.features if features is None else features
        x, y, z = self.settings.grid.cells
        # The backbones' strides are made for one more layer of z than the grid has.
        return library.SparseConvTensor(features, self.indices, [z + 1, y, x], self.samples)


def load_scan(path: Path | None, columns: int | None) -> Scan | None:
    """Read and voxelise the scan at `path`, or return `None` if there is no path."""
    if path is None:
        if columns is not None:
            raise CommandError("--columns describes a scan file, and none was given")
        return None
    from compat._bench.lidar.files import is_nuscenes, read_points  # Only a file needs numpy.

    points = torch.from_numpy(read_points(path, columns))
    settings = NUSCENES if is_nuscenes(path) or points.shape[1] == 5 else KITTI
    scan = _described(f"Scan {printable(path)}", points, settings)
    if len(scan.indices) == 0:
        finite = points[points[:, :FEATURES].isfinite().all(1), :3]
        if len(finite) == 0:
            raise FileError(path, f"each of its {len(points):,} points holds a NaN or an infinity")
        centre = ", ".join(f"{value:g}" for value in finite.median(0).values.tolist())
        raise FileError(path, f"no point is in {settings}; they lie around ({centre})")
    if len(scan.indices) > MAX_VOXELS:
        raise FileError(path, f"it fills more than the limit of {MAX_VOXELS:,} voxels")
    return scan


def simulated_scan() -> Scan:
    """Return the simulated street, voxelised as KITTI's scans are."""
    points = simulate_street()
    return _described("No file given, so this is a simulated street scan", points, KITTI)


def densify(scan: Scan, scale: int) -> Scan:
    """Overlay copies, as sweeps from a moving car, up to `scale` times the voxels."""
    if scale == 1:
        return scan
    wanted = scale * len(scan.indices)
    if wanted > MAX_VOXELS:
        raise CommandError(f"--scale {scale} makes {wanted:,} voxels; the limit is {MAX_VOXELS:,}")
    # Copies overlap, so it takes more of them than `scale`.
    shifts = [(0.13 * i, 0.3 * math.sin(i), 0.05 * math.sin(2.3 * i), 0) for i in range(4 * scale)]
    points = (scan.features + torch.tensor(shifts)[:, None]).flatten(0, 1)
    dense = _voxelise(points, scan.settings, wanted)
    line = f"Shifted copies of it make {len(dense.indices):,} voxels."
    return replace(dense, description=(*scan.description, line))


def _described(source: str, points: Tensor, settings: Settings) -> Scan:
    # Further columns are cut off, and a missing intensity becomes 0.
    points = torch.nn.functional.pad(points, (0, FEATURES - points.shape[1]))
    finite = points[points.isfinite().all(1)]
    scan = _voxelise(finite, settings, MAX_VOXELS + 1)
    description = (
        f"{source}: {len(points):,} points, {len(scan.indices):,} voxels.",
        f"Dropped {len(finite) - len(scan.points):,} points outside {settings} "
        f"and {len(points) - len(finite):,} non-finite.",
    )
    return replace(scan, description=description)


def _voxelise(points: Tensor, settings: Settings, max_voxels: int) -> Scan:
    voxels, cells, counts, owners = voxelize(
        points, settings.grid, max_voxels, settings.points_per_voxel
    )
    indices = torch.nn.functional.pad(cells, (1, 0))
    return Scan(settings, points[owners >= 0], voxels.sum(1) / counts[:, None], indices)
