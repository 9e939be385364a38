"""What users stored with a release opens in every later version, and gives the same results."""

import json
from functools import cache

import pytest
import torch

import compat

from .layers import LAYERS, outputs, tensors
from .store import RECIPES, SHADOWED, STORED, add_doubling_kernels, report, sample

RELEASES = sorted(folder.name for folder in STORED.iterdir())
# The keys of these objects are names from the machine or the project, and not part of the format.
FREE_KEYS = {"libraries", "passed_over"}

pytestmark = pytest.mark.parametrize("release", RELEASES)


@cache
def plain(release, name):
    return torch.load(STORED / release / name, weights_only=True)


def unpickled(release, name):
    return torch.load(STORED / release / name, weights_only=False)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def assert_as_stored(release, layers):
    expected = plain(release, "expected.pt")
    results = {name: outputs(name, layer, expected["inputs"]) for name, layer in layers.items()}
    assert_close(results, expected["outputs"])


def loaded(name, state):
    layer = LAYERS[name][0]()
    layer.load_state_dict(state, strict=True)
    return layer


@pytest.mark.filterwarnings("error:.*_extra_state")
def test_checkpoints(release):
    states = plain(release, "states.pt")
    assert_as_stored(release, {name: loaded(name, state) for name, state in states.items()})


def test_the_fp8_checkpoints_need_their_history(release):
    expected = plain(release, "expected.pt")
    for name in [name for name in expected["outputs"] if name.startswith("fp8.")]:
        state = plain(release, "states.pt")[name]
        weights = {key: value for key, value in state.items() if "_extra_state" not in key}
        results = outputs(name, loaded(name, weights), expected["inputs"])
        with pytest.raises(AssertionError, match="not close"):
            assert_close(results, expected["outputs"][name])


def test_pickled_modules(release):
    layers = unpickled(release, "modules.pt")
    for name, layer in layers.items():
        assert repr(layer) == repr(LAYERS[name][0]())
        layer.load_state_dict(layer.state_dict())
    assert_as_stored(release, layers)


def test_pickled_sparse_tensors_voxel_generators_and_recipes(release):
    stored = unpickled(release, "objects.pt")
    for x, inverse_layer, expected in stored["sparse"].values():
        assert_close(tensors(inverse_layer(x)), expected)
    voxelize, expected = stored["voxels"]
    assert_close(voxelize(plain(release, "expected.pt")["inputs"]["points"]), expected)
    assert stored["recipes"] == RECIPES[: max(len(stored["recipes"]), 3)]


@pytest.mark.oracle("diffusers")
def test_schedulers_and_rollouts(release):
    from compat.scheduler import FlowMatchSDEDiscreteScheduler, Rollout

    saved = Rollout.from_state_dict(plain(release, "rollout.pt"))
    pickled_scheduler, pickled = unpickled(release, "scheduler.pt")
    configured = FlowMatchSDEDiscreteScheduler.from_pretrained(STORED / release)
    for rollout in (pickled, sample(pickled_scheduler), sample(configured)):
        assert_close(rollout.next_latents, saved.next_latents)
        assert_close(rollout.log_probs, saved.log_probs)
    for step in (saved[:, 1], pickled[:, 2]):
        replay = step.replay(step.latents.cos())
        assert_close(replay.log_prob, step.log_probs)
        assert_close(replay.guard_log_ratio, torch.zeros(2))
        clean = step.latents - step.timesteps[:, None] / 1000 * step.latents.cos()
        assert_close(replay.pred_original_sample, clean)
    assert Rollout.cat([saved, pickled, rollout]).noisy.tolist() == [[False, True, True, False]] * 6


@pytest.mark.oracle("diffusers")
def test_a_scheduler_with_settings_for_each_row(release):
    from compat.scheduler import FlowMatchSDEDiscreteScheduler, Rollout

    if release == "0.1.0":
        pytest.skip("it had no such settings")
    saved = Rollout.from_state_dict(plain(release, "per-row/rollout.pt"))
    again = sample(FlowMatchSDEDiscreteScheduler.from_pretrained(STORED / release / "per-row"))
    assert_close(again.next_latents, saved.next_latents)
    assert_close(again.log_probs, saved.log_probs)
    assert saved.noisy.tolist() == [[True, False, False, False], [False, True, False, False]]
    assert saved.step_indices.tolist() == [[0, 1, 2, 3]] * 2


@pytest.mark.parametrize("op", SHADOWED)
def test_calls_that_shadow_saved(release, op, add_backend):
    add_doubling_kernels(add_backend("doubling"))
    mismatch = compat.replay(STORED / release / f"call-{op}.pt")
    errors = json.loads((STORED / release / "call-errors.json").read_text())
    assert (mismatch.op, mismatch.call_site) == (op, "train.py:1")
    assert mismatch.max_error == pytest.approx(errors[op], rel=1e-4)


def fields(value, path=""):
    """Each path in a report with its type. Null may stand for any type."""
    yield path, None
    if value is not None:
        yield path, type(value).__name__
    if isinstance(value, list):
        for each in value:
            yield from fields(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from fields(each, f"{path}.{'*' if path[1:] in FREE_KEYS else key}")


@pytest.mark.parametrize("command", ["info", "verify", "scan", "bench"])
def test_reports_keep_every_key_and_its_type(release, command, tmp_path):
    old = json.loads((STORED / release / f"{command}.json").read_text())
    new = json.loads(report(command, tmp_path))
    assert new["format_version"] == old["format_version"]
    then, now = set(fields(old)), set(fields(new))
    typed = {path for path, kind in now if kind}
    lost = {(path, kind) for path, kind in then - now if path in typed or kind is None}
    # What lies in a list or under a free key shows only where this machine has some.
    filled = {path for path, _ in now}
    assert {each for each in lost if container_of(each[0]) in filled} == set()


def container_of(path):
    """The path of the innermost item that holds it, such as `.results[]`."""
    return path[: max(path.rfind("]"), path.rfind("*")) + 1]
