"""OpenPCDet's voxel backbones, and the sparse pools. Every run builds its own neighbour tables."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

import compat
from compat._bench.cases import Options, Plan
from compat._bench.lidar import backbones
from compat._bench.lidar.voxels import Scan
from compat._bench.workloads.gpu._inputs import scan_of
from compat._bench.workloads.gpu._jobs import Job, Way, plans

_POOL_CHANNELS = 64


class _OnVoxels(nn.Module):
    """Sparse layers, as a function of the voxels' features."""

    def __init__(self, layers: Callable[[Any], nn.Module], scan: Scan, library: ModuleType) -> None:
        super().__init__()
        self.layers, self.library = layers(library), library
        self.scan = replace(scan, indices=scan.indices.to(compat.device()))

    def forward(self, features: Tensor) -> Any:
        return self.layers(self.scan.sparse_tensor(self.library, features)).features


def bench(options: Options) -> Iterator[Plan]:
    """Return the plans for each backbone, dtype and batch size, and for the pools."""
    return plans(_jobs(scan_of(options)))


def _jobs(scan: Scan) -> Iterator[Job]:
    batches = {samples: scan.repeated(samples) for samples in (1, 4)}
    for name in backbones.NAMES:
        network = partial(_backbone, name, cache(partial(_weights, name, scan)))
        for dtype, batch in product((torch.float16, torch.float32), batches.values()):
            title = f"{name}, {str(dtype).removeprefix('torch.')}"
            yield _job(title, network, batch, partial(_features, batch, dtype))
        in_float32 = partial(_features, batches[4], torch.float32)
        yield replace(_job(f"{name}, autocast", network, batches[4], in_float32), autocast=True)
    for pool in ("SparseMaxPool3d", "SparseAvgPool3d"):
        title = f"{pool}, {_POOL_CHANNELS} channels, float16"
        yield _job(title, partial(_pool, pool), batches[4], partial(_wide_features, batches[4]))


def _job(
    title: str, layers: Callable[[Any], nn.Module], batch: Scan, features: Callable[[], Tensor]
) -> Job:
    pick = partial(_OnVoxels, layers, batch)
    return Job(
        f"{title}, batch {batch.samples}",
        lambda: [features()],
        Way("compat.spconv.pytorch", pick),
        {package: Way(f"{package}.pytorch", pick) for package in ("spconv", "spconv_triton")},
        trains=True,
    )


def _weights(name: str, scan: Scan) -> dict[str, Tensor]:
    with compat.use_backend("reference"):  # It has nothing to compile.
        return backbones.calibrated(name, scan.to(compat.device(), torch.float32)).state_dict()


def _backbone(name: str, weights: Callable[[], dict[str, Tensor]], library: Any) -> nn.Module:
    network = backbones.build(name, library)
    network.load_state_dict(weights())
    return network


def _pool(name: str, library: Any) -> Any:
    return getattr(library, name)(3, stride=2, padding=1)


def _features(batch: Scan, dtype: torch.dtype) -> Tensor:
    return batch.features.to(compat.device(), dtype)


def _wide_features(batch: Scan) -> Tensor:
    shape = len(batch.indices), _POOL_CHANNELS
    return torch.randn(shape, dtype=torch.float16, device=compat.device(), requires_grad=True)
