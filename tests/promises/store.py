"""`python -m tests.promises.store` saves what a user of this release could have stored.

It writes stored/VERSION once. Every later version must open those files as they are.
"""

import io
import json
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import torch

import compat
from compat.backends import Backend
from compat.cli import main
from compat.dispatch import backends
from compat.transformer_engine.common import recipe

from .layers import LAYERS, VOXELS, draw_inputs, fp8_step, outputs, sparse_tensor, tensors

STORED = Path(__file__).with_name("stored")
# A release stores those that it has, so add to the end.
RECIPES = [
    recipe.DelayedScaling(margin=1, fp8_format=recipe.Format.E4M3),
    recipe.Float8CurrentScaling(use_power_2_scales=True),
    recipe.MXFP8BlockScaling(scale_rounding="down"),
    recipe.Float8BlockScaling(w_block_scaling_dim=1),
]
# Their arguments hold a geometry, a grid of voxels, and plain values.
SHADOWED = {
    "sparse_conv": "spconv.net",
    "voxelize": "mmcv.voxelization",
    "roi_align": "mmcv.roi_align",
}


def trained(name, inputs):
    layer = LAYERS[name][0]()
    for key, tensor in layer.state_dict().items():
        if "_extra_state" not in key and tensor.is_floating_point():
            tensor.detach().add_(torch.rand_like(tensor) / 4)
    if name.startswith("fp8."):
        x, *others = (inputs[each] for each in LAYERS[name][1].split())
        for gain in (3.3, 1.7):
            fp8_step(layer, gain * x, *others)
    return layer


def store_layers(folder, inputs):
    layers = {name: trained(name, inputs) for name in LAYERS}
    torch.save(layers, folder / "modules.pt")
    torch.save({name: layer.state_dict() for name, layer in layers.items()}, folder / "states.pt")
    results = {name: outputs(name, layer, inputs) for name, layer in layers.items()}
    torch.save({"inputs": inputs, "outputs": results}, folder / "expected.pt")
    return layers


def store_objects(folder, layers, inputs):
    """Each sparse tensor holds the key that an inverse layer needs."""
    halves = {}
    for library in ("spconv", "spconv1", "mmcv", "mx_driving"):
        net, x = layers[f"{library}.net"], sparse_tensor(library, inputs)
        with torch.no_grad():
            x = type(net)(*list(net)[:4])(x)
            halves[library] = x, net[4], tensors(net[4](x))
    voxelize = compat.utils.PointToVoxel(*VOXELS, 3, 8, 2)
    voxels = voxelize, voxelize(inputs["points"])
    torch.save({"sparse": halves, "voxels": voxels, "recipes": RECIPES}, folder / "objects.pt")


def sample(scheduler):
    scheduler.set_timesteps(4)
    scheduler.generator = torch.Generator().manual_seed(0)
    latents = torch.linspace(-1, 1, 12).view(2, 6)
    with scheduler.record(keep_means=True) as recording:
        for timestep in scheduler.timesteps:
            latents = scheduler.step(latents.cos(), timestep, latents).prev_sample
    return recording.rollout()


def store_scheduler(folder):
    scheduler = compat.scheduler.FlowMatchSDEDiscreteScheduler(
        shift=3.0, sde_type="dance_sde", noise_level=0.4, sde_window=(1, 3)
    )
    scheduler.save_pretrained(folder)
    rollout = sample(scheduler)
    scheduler.generator = None
    torch.save(rollout.state_dict(), folder / "rollout.pt")
    torch.save((scheduler, rollout), folder / "scheduler.pt")


def store_per_row_scheduler(folder):
    scheduler = compat.scheduler.FlowMatchSDEDiscreteScheduler(
        sde_window=[(0, 1), (1, 2)], noise_level_per_row=[0.3, 0.6], dpm_solver="after"
    )
    scheduler.save_pretrained(folder)
    rollout = sample(scheduler)
    torch.save(rollout.state_dict(), folder / "rollout.pt")


def doubled(run, *args):
    result = run(*args)
    return (2 * result[0], *result[1:]) if isinstance(result, tuple) else 2 * result


def add_doubling_kernels(backend):
    """Their error is the size of the result, which tells whether a call came back whole."""
    for op in SHADOWED:
        backend.kernel(op)(partial(doubled, backends()["reference"].kernels[op].run))
    return backend


def store_calls(folder, layers, inputs):
    backends()["doubling"] = add_doubling_kernels(Backend("doubling", devices=["cpu"]))
    errors = {}
    for op, name in SHADOWED.items():
        with tempfile.TemporaryDirectory() as saved, compat.use_backend("doubling"):
            with compat.shadow(save_to=saved) as shadow:
                outputs(name, layers[name], inputs)
            first = shadow.mismatches[0]
            call = torch.load(first.file, weights_only=True)
        torch.save(call | {"call_site": "train.py:1"}, folder / f"call-{op}.pt")
        errors[op] = first.max_error
    del backends()["doubling"]
    (folder / "call-errors.json").write_text(json.dumps(errors, indent=2) + "\n")


def report(command, scratch):
    """What `compat COMMAND --json` prints for a small input."""
    (scratch / "model.py").write_text("from mmcv.ops import nms\n")
    (scratch / ".hidden").mkdir(exist_ok=True)
    np.save(scratch / "scan.npy", np.linspace(0.1, 0.9, 80, dtype="float32").reshape(20, 4))
    options = {
        "info": [],
        "verify": ["--op", "tin_shift"],
        "scan": [scratch],
        "bench": ["sparse", "dispatch", "--repeats", 1, "--scan", scratch / "scan.npy"],
    }[command]
    with redirect_stdout(io.StringIO()) as printed:
        assert main([command, "--json", *map(str, options)]) == 0
    return printed.getvalue().replace(f"{scratch}/", "").replace(str(scratch), "project")


if __name__ == "__main__":
    folder = STORED / compat.__version__
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    inputs = draw_inputs()
    layers = store_layers(folder, inputs)
    store_objects(folder, layers, inputs)
    store_scheduler(folder)
    store_per_row_scheduler(folder / "per-row")
    store_calls(folder, layers, inputs)
    for command in ("info", "verify", "scan", "bench"):
        with tempfile.TemporaryDirectory() as scratch:
            (folder / f"{command}.json").write_text(report(command, Path(scratch)))
