"""OpenPCDet's voxel backbones on a LiDAR scan. Every run builds its own neighbour tables."""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from types import ModuleType
from unittest.mock import patch

import torch
from torch import Tensor, nn

import compat
import compat.spconv.pytorch as ours
from compat._base.user_errors import printable
from compat._bench.cases import Contest, Demonstration, Options, Run, built_on_first_run
from compat._bench.lidar import backbones, plot
from compat._bench.lidar.voxels import Scan, densify, simulated_scan
from compat._bench.workloads import Unavailable, optional


def demo(options: Options) -> Iterator[Demonstration | str]:
    """Yield the scan's description and a backbone's forward pass, and draw a plot if asked."""
    scan = options.scan or simulated_scan()
    yield from scan.description
    network = backbones.calibrated("VoxelBackBone8x", scan)

    def prepare(device: torch.device, dtype: torch.dtype) -> Callable[[], Tensor]:
        placed, voxels = copy.deepcopy(network).to(device, dtype), scan.to(device, dtype)
        return lambda: placed(voxels.sparse_tensor(ours)).features

    yield Demonstration("VoxelBackBone8x with random weights, forward, float32", prepare)
    if options.plot is not None:
        plot.save(options.plot, scan, network(scan.sparse_tensor(ours)))
        yield f"Drew the scan and its features in {printable(options.plot)}"


def bench(options: Options) -> Iterator[Contest | str]:
    """Yield each backbone's contests against spconv and the reference."""
    scan = densify(options.scan or simulated_scan(), options.scale)
    yield from scan.description
    try:
        spconv = optional("spconv.pytorch")
    except Unavailable as error:
        spconv = None
        yield f"No comparison with spconv: {error}."
    voxels = scan.to(compat.device(), torch.float32)
    for name in backbones.NAMES:
        network = backbones.calibrated(name, scan)
        work = backbones.count_work(network, scan)
        weights = network.state_dict()
        for train in (False, True):
            title = f"{name}, forward and backward" if train else f"{name}, forward"
            if train and work.fewest_rows < 2:
                yield f"Skipped {title}: batch norm cannot train on a single voxel."
                continue
            step = partial(make_step, name=name, weights=weights, scan=voxels, train=train)
            peers = {} if spconv is None else {"spconv": built_on_first_run(step, spconv)}
            peers["plain torch"] = compat.use_backend("reference")(step(ours))
            yield Contest(title, step(ours), peers, work.training_flop if train else work.flop)
            if not train and voxels.features.is_cpu:
                yield _under_autocast(title, step(ours), peers.get("spconv"))


def _under_autocast(title: str, run: Run, spconv: Run | None) -> Contest:
    """Return a contest under bfloat16 autocast. Peers stay in float32, as spconv must on a CPU."""
    peers = {"compat in float32": run}
    if spconv is not None:
        peers["spconv in float32"] = spconv
    mixed = torch.autocast("cpu", torch.bfloat16)(run)
    return Contest(f"{title} under bfloat16 autocast", mixed, peers)


def make_step(
    library: ModuleType, name: str, weights: dict[str, Tensor], scan: Scan, train: bool
) -> Callable[[], Tensor]:
    """Return a run of a new copy of a backbone, which leaves only its result allocated."""
    device = scan.features.device
    network = backbones.build(name, library).to(device, scan.features.dtype).train(train)
    network.load_state_dict(weights)
    is_spconv_on_cpu = library is not ours and device.type == "cpu"
    if is_spconv_on_cpu:
        # It refuses a bias in eval mode there. Train mode does the same work.
        for layer in network.modules():
            layer.training = train or not isinstance(layer, nn.BatchNorm1d)

    def step() -> Tensor:
        with torch.set_grad_enabled(train):
            features: Tensor = network(scan.sparse_tensor(library)).features
        if train:
            # spconv's backward asks for a CUDA stream even on a CPU.
            no_stream = patch.object(library.ops, "get_current_stream", lambda: 0)
            with no_stream if is_spconv_on_cpu else nullcontext():
                features.backward(features.detach())
            network.zero_grad()
        return features.detach()

    return step
