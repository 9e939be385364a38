"""OpenPCDet's two voxel backbones, for any library with the API of `spconv.pytorch`."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

import compat.spconv.pytorch as ours
from compat._bench.lidar.voxels import FEATURES, Scan

NAMES = ("VoxelBackBone8x", "VoxelResBackBone8x")

_norm = partial(nn.BatchNorm1d, eps=1e-3, momentum=0.01)


class _ResidualBlock(nn.Module):
    """Like OpenPCDet's, it calls its norms itself, where no container can fuse them."""

    def __init__(self, library: ModuleType, channels: int, key: str) -> None:
        super().__init__()
        conv = partial(library.SubMConv3d, channels, channels, 3, indice_key=key)
        self.first, self.second = conv(), conv()
        self.first_norm, self.second_norm = _norm(channels), _norm(channels)

    def forward(self, x: Any) -> Any:
        out = self.first(x)  # It carries the stage's table on to the next block.
        out = self.second(out.replace_feature(self.first_norm(out.features).relu()))
        return out.replace_feature((self.second_norm(out.features) + x.features).relu())


def build(name: str, library: ModuleType) -> nn.Module:
    """Return the backbone of this name, one of `NAMES`, made of `library`'s layers."""
    residual = name == "VoxelResBackBone8x"
    subm, strided = library.SubMConv3d, library.SparseConv3d

    def unit(conv: Callable[..., nn.Module], wide: int, out: int, size: Any, **options: Any) -> Any:
        layer = conv(wide, out, size, bias=False, **options)
        return library.SparseSequential(layer, _norm(out), nn.ReLU())

    def rest_of_stage(stage: int, channels: int) -> list[nn.Module]:
        key = f"stage{stage}"
        if residual:
            return [_ResidualBlock(library, channels, key) for _ in range(2)]
        return [unit(subm, channels, channels, 3, indice_key=key) for _ in range(min(stage, 2))]

    widest = 128 if residual else 64
    return nn.Sequential(
        unit(subm, FEATURES, 16, 3, indice_key="input" if residual else "stage1"),
        *rest_of_stage(1, 16),
        unit(strided, 16, 32, 3, stride=2, padding=1),
        *rest_of_stage(2, 32),
        unit(strided, 32, 64, 3, stride=2, padding=1),
        *rest_of_stage(3, 64),
        unit(strided, 64, widest, 3, stride=2, padding=(0, 1, 1)),
        *rest_of_stage(4, widest),
        unit(strided, widest, 128, (3, 1, 1), stride=(2, 1, 1)),
    )


def calibrated(name: str, scan: Scan) -> nn.Module:
    """Return the backbone in eval mode, with seeded weights and norms fitted to the scan.

    With the default statistics every layer would shrink the features, to almost nothing by the end.
    """

    def fit(norm: Any, inputs: tuple[Tensor]) -> None:
        (features,) = inputs
        if len(features) > 1:
            norm.running_mean = features.mean(0)
        norm.running_var = (features - norm.running_mean).square().mean(0)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = build(name, ours).to(scan.features.device).eval()
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm1d)]
    _run_with_hook(network, scan, norms, fit)
    return network


@dataclass(frozen=True)
class Work:
    """The convolutions' arithmetic, at 2 x pairs x in x out, and the smallest layer's rows."""

    flop: int
    training_flop: int
    fewest_rows: int


def count_work(network: nn.Module, scan: Scan) -> Work:
    """Run a backbone on the scan, and return the work that its convolutions do."""
    flops, rows = [], []

    def count(conv: Any, inputs: tuple[Any]) -> None:
        # With one channel and all ones, each pair adds 1 to the output.
        (x,) = inputs
        counter = type(conv)(1, 1, conv.kernel_size, conv.stride, conv.padding, bias=False)
        nn.init.ones_(counter.weight)
        ones = torch.ones(len(x.indices), 1)
        pairs = counter(ours.SparseConvTensor(ones, x.indices, x.spatial_shape, 1)).features
        flops.append(2 * int(pairs.long().sum()) * conv.in_channels * conv.out_channels)
        rows.append(len(pairs))

    convs = [layer for layer in network.modules() if isinstance(layer, ours.conv.SparseConvolution)]
    _run_with_hook(network, scan, convs, count)
    # Backward repeats the work for the weights and for the inputs, but the scan needs no gradient.
    return Work(sum(flops), 3 * sum(flops) - flops[0], min(rows))


def _run_with_hook(
    network: nn.Module, scan: Scan, layers: Iterable[nn.Module], hook: Callable[..., None]
) -> None:
    with ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(hook))
        network(scan.sparse_tensor(ours))
