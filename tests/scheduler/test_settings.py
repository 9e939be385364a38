"""Settings, and bad input."""

import copy
import inspect
import math
import pickle
import subprocess
import sys

import diffusers
import pytest
import torch

from compat.scheduler import FlowMatchSDEDiscreteScheduler as Scheduler

X = torch.tensor([[1.0, -2, 3], [0.5, 0, -1]])


def public(config):
    return {name: value for name, value in config.items() if not name.startswith("_")}


def test_signatures_show_the_parents_and_the_originals_defaults():
    def defaults(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    added = [("sde_type", "sde"), ("noise_level", 0.7), ("sde_window", None)]
    assert defaults(Scheduler) == defaults(diffusers.FlowMatchEulerDiscreteScheduler) + added
    for method in (Scheduler.step, Scheduler.sample_previous_step):
        assert set(added[:2]) < set(defaults(method))


def test_settings_survive_every_way_of_copying(tmp_path):
    parent = diffusers.FlowMatchEulerDiscreteScheduler(
        shift=2.5, use_karras_sigmas=True, shift_terminal=0.1, time_shift_type="linear"
    )
    first = Scheduler.from_config(parent.config, sde_type="cps", sde_window=[1, 3])
    first.register_to_config(noise_level=0.25)
    first.save_pretrained(tmp_path)
    expected = public(parent.config) | {"sde_type": "cps", "noise_level": 0.25}
    for other in (
        Scheduler.from_config(first.config),
        Scheduler.from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(first)),
        copy.deepcopy(first),
    ):
        assert public(other.config) == expected | {"sde_window": (1, 3)}
    assert Scheduler.from_config(Scheduler(1000, 3.0).config).shift == 3


def test_wans_unipc_config_keeps_its_shift():
    config = diffusers.UniPCMultistepScheduler(
        use_flow_sigmas=True, flow_shift=5.0, prediction_type="flow_prediction"
    ).config
    assert Scheduler.from_config(config).shift == 5
    assert Scheduler.from_config(config, flow_shift=8.0).shift == 8
    assert Scheduler.from_config(Scheduler.from_config(config, shift=2.0).config).shift == 2


def test_an_argument_wins_even_if_it_equals_the_default(make):
    def std_dev(scheduler, **arguments):
        return scheduler.sample_previous_step(X, X, 1000.0, **arguments)[3].item()

    configured = make(sde_type="dance_sde", noise_level=0.2)
    assert std_dev(configured) == pytest.approx(0.1)
    assert std_dev(configured, noise_level=0.7) == pytest.approx(0.35)
    assert std_dev(configured, sde_type="sde") == pytest.approx(0.4)
    assert std_dev(make(sde_window=(2, 3)), noise_level=0.7) == pytest.approx(1.4)


def test_the_window_keeps_the_noise_to_its_steps(make):
    scheduler, x = make(sde_type="dance_sde", sde_window=(1, 3)), torch.ones(4, 2)
    stepped = [scheduler.step(x, t, x).std_dev_t.item() for t in scheduler.timesteps]
    assert stepped == pytest.approx([0, 0.35, 0.35, 0])
    scheduler.register_to_config(sde_window=(3, 9))
    replayed = scheduler.sample_previous_step(x, x, scheduler.timesteps.flip(0))[3]
    assert replayed.flatten().tolist() == pytest.approx([0.35, 0, 0, 0])


def test_a_window_after_the_last_step_warns(make):
    with pytest.warns(UserWarning, match="sde_window"):
        make(sde_window=(4, 6)).step(X, 1000.0, X)


def test_the_generator_attribute_serves_calls_without_one(make):
    scheduler = make()
    scheduler.generator = torch.Generator().manual_seed(5)
    scheduler.set_timesteps(4)
    twin = torch.Generator().manual_seed(5)
    passed = scheduler.sample_previous_step(X, X, 1000.0, generator=twin)[0]
    assert torch.equal(scheduler.step(X, 1000.0, X).prev_sample, passed)
    assert "generator" not in scheduler.config


BAD_SETTINGS = [
    *[("sde_type", value) for value in ("ode", None, ["sde"])],
    *[("noise_level", value) for value in (-0.1, math.nan, math.inf, "0.7", None)],
    *[("sde_window", value) for value in (3, (1,), (2, 1), (2, 2), (-1, 2), (0, 0.5), "12")],
]


@pytest.mark.parametrize(("name", "value"), BAD_SETTINGS)
def test_a_bad_setting_is_named(make, name, value):
    with pytest.raises(ValueError, match=name):
        Scheduler(**{name: value})
    scheduler = make()
    scheduler.register_to_config(**{name: value})
    with pytest.raises(ValueError, match=name):
        scheduler.step(X, 1000.0, X)


@pytest.mark.parametrize("method", ["step", "sample_previous_step"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("timestep", 999.0),
        ("timestep", None),
        ("timestep", math.nan),
        ("timestep", torch.tensor([1000.0, 750, 500])),
        ("timestep", torch.full((2, 1), 1000.0)),
        ("sde_type", "ode"),
        ("noise_level", -1),
        ("noise_level", torch.tensor([0.1, -0.1])),
        ("noise_level", torch.ones(1, 2)),
        ("sample", X[0]),
        ("model_output", X[:1]),
        ("prev_sample", X.T),
        ("generator", [torch.Generator()] * 3),
        ("per_token_timesteps", torch.ones(2, 3)),
    ],
)
def test_a_bad_argument_is_named_and_changes_no_state(make, method, name, value):
    scheduler = make()
    with pytest.raises(ValueError, match=name):
        getattr(scheduler, method)(**{"sample": X, "model_output": X, "timestep": 1e3, name: value})
    assert scheduler.step_index is None


@pytest.mark.parametrize("timestep", [1000, torch.tensor(1000), torch.tensor(1000).int()])
def test_step_refuses_an_integer_timestep(make, timestep):
    with pytest.raises(ValueError, match="timestep"):
        make().step(X, timestep, X)


def test_steps_outside_the_schedule_are_refused(make):
    scheduler = make()
    with pytest.raises(ValueError, match="timestep must be given"):
        scheduler.sample_previous_step(X, X)
    scheduler.step(X, 250.0, X)
    with pytest.raises(ValueError, match=r"timestep .* outside the schedule of 4 steps"):
        scheduler.step(X, 250.0, X)
    with pytest.raises(ValueError, match="outside the schedule"):
        scheduler.sample_previous_step(X, X)


def test_timesteps_that_collide_in_bfloat16_are_refused(make):
    scheduler = make(50, shift=7.0)
    with pytest.raises(ValueError, match=r"timestep has dtype torch\.bfloat16"):
        scheduler.sample_previous_step(X, X, scheduler.timesteps[:2].bfloat16())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_schedule_that_diffusers_fills_with_nan_is_refused(make):
    scheduler = make(1, shift_terminal=0.02)
    with pytest.raises(ValueError, match="sigmas"):
        scheduler.step(X, scheduler.timesteps[0], X)


def test_without_diffusers_the_import_says_what_to_install():
    code = "import sys; sys.modules['diffusers'] = None; import compat.scheduler"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "[diffusers] extra" in result.stderr.splitlines()[-1]
