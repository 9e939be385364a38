"""Settings, and bad input."""

import copy
import inspect
import math
import pickle
import subprocess
import sys

import diffusers
import numpy as np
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
    released = defaults(diffusers.FlowMatchEulerDiscreteScheduler) + added
    assert defaults(Scheduler)[: len(released)] == released
    parents = defaults(diffusers.FlowMatchEulerDiscreteScheduler.set_timesteps)
    assert defaults(Scheduler.set_timesteps) == parents
    for method in (Scheduler.step, Scheduler.sample_previous_step):
        assert set(added[:2]) < set(defaults(method))


@pytest.mark.parametrize(
    ("given", "saved"),
    [
        ({"sde_window": [1, 3], "dpm_solver": "after", "tail_steps": 2}, {"sde_window": (1, 3)}),
        ({"sde_window": torch.tensor([[0, 2], [1, 3]])}, {"sde_window": ((0, 2), (1, 3))}),
        ({"sde_steps": range(0, 4, 2), "count_from_first_step": True}, {"sde_steps": (0, 2)}),
        ({"noise_level_per_step": np.array([0.5, 0])}, {"noise_level_per_step": (0.5, 0)}),
        ({"noise_level_per_row": (0.5, 1), "use_unipc_sigmas": True}, {}),
    ],
)
def test_settings_survive_every_way_of_copying(tmp_path, given, saved):
    parent = diffusers.FlowMatchEulerDiscreteScheduler(
        shift=2.5, use_karras_sigmas=True, shift_terminal=0.1, time_shift_type="linear"
    )
    first = Scheduler.from_config(parent.config, sde_type="cps")
    first.register_to_config(noise_level=0.25, **given)
    first.save_pretrained(tmp_path)
    expected = public(Scheduler().config) | public(parent.config) | given | saved
    for other in (
        Scheduler.from_config(first.config),
        Scheduler.from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(first)),
        copy.deepcopy(first),
    ):
        assert public(other.config) == expected | {"sde_type": "cps", "noise_level": 0.25}
    assert Scheduler.from_config(Scheduler(1000, 3.0).config).shift == 3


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
    *[("sde_window", value) for value in ([], [(0, 2), (3, 3)], [(0, 2), 3], [(0, 1, 2)])],
    *[("sde_steps", value) for value in (2, [], [-1], [0.5], [True, False], "12", [(0, 1)])],
    *[
        (name, value)
        for name in ("noise_level_per_step", "noise_level_per_row")
        for value in (0.7, [], [0.1, -1], [math.nan], [[0.1]], "0.7")
    ],
    *[("dpm_solver", value) for value in (True, "dpmsolver++")],
    *[("tail_steps", value) for value in (0, 0.4, True)],
    ("count_from_first_step", "false"),
]


@pytest.mark.parametrize(("name", "value"), BAD_SETTINGS)
def test_a_bad_setting_is_named(make, name, value):
    with pytest.raises(ValueError, match=name):
        Scheduler(**{name: value})
    scheduler = make()
    scheduler.register_to_config(**{name: value})
    with pytest.raises(ValueError, match=name):
        scheduler.step(X, 1000.0, X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("shift", value) for value in (None, -1, 0, "3", math.inf)],
        *[("num_train_timesteps", value) for value in (None, 0, 10.5)],
        *[("shift_terminal", value) for value in (1, -0.1, "0.02")],
        *[(name, "false") for name in ("invert_sigmas", "use_dynamic_shifting")],
        *[(f"use_{name}_sigmas", "false") for name in ("karras", "exponential", "beta", "unipc")],
        *[(name, "1") for name in ("base_shift", "max_shift", "max_image_seq_len")],
        ("use_karras_sigmas", None),
        ("time_shift_type", ["linear"]),
    ],
)
def test_a_bad_key_of_a_config_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        Scheduler.from_config({name: value})


def test_a_schedules_setting_that_is_spoilt_later_is_named():
    inverted, shifted = Scheduler(), Scheduler()
    inverted.register_to_config(invert_sigmas="false")
    shifted.set_shift(-1)
    for name, scheduler in (("invert_sigmas", inverted), ("shift", shifted)):
        with pytest.raises(ValueError, match=f"^{name} must be"):
            scheduler.set_timesteps(4)


def test_odd_values_that_did_no_harm_are_still_taken():
    odd = {"shift": None, "invert_sigmas": 0, "stochastic_sampling": None, "shift_terminal": 0}
    scheduler = Scheduler.from_config(odd | {"use_dynamic_shifting": True})
    scheduler.set_timesteps(sigmas=[1, 0.5], mu=math.log(3))
    assert scheduler.sigmas.tolist() == pytest.approx([1, 0.75, 0])


@pytest.mark.parametrize(
    "settings",
    [
        {"sde_window": (0, 2), "sde_steps": [1]},
        {"noise_level_per_step": [1], "noise_level_per_row": [1]},
        {"sde_window": [(0, 1)] * 2, "noise_level_per_row": [1] * 3},
        {"tail_steps": 2, "count_from_first_step": True},
        {"use_unipc_sigmas": True, "invert_sigmas": True},
    ],
)
def test_settings_that_clash_are_both_named(settings):
    with pytest.raises(ValueError, match=".*".join(settings)):
        Scheduler(**settings)


def test_a_list_as_the_noise_level_is_asked_which_it_means(make):
    for call in (Scheduler, lambda **level: make().step(X, 1000.0, X, **level)):
        with pytest.raises(ValueError, match="noise_level_per_step or noise_level_per_row"):
            call(noise_level=[0.1, 0.2])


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
def test_a_schedule_that_diffusers_fills_with_infinity_is_refused(make):
    scheduler = make(sigmas=[1, -0.5], shift=3.0)
    with pytest.raises(ValueError, match="sigmas"):
        scheduler.step(X, scheduler.timesteps[0], X)


def test_without_diffusers_the_import_says_what_to_install():
    code = "import sys; sys.modules['diffusers'] = None; import compat.scheduler"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "[diffusers] extra" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_that_was_written_on_windows_loads(tmp_path, encoding):
    text = '{\r\n"shift": 3,\r\n"sde_window": [[0, 2], [1, 3]]\r\n}'
    (tmp_path / "scheduler_config.json").write_bytes(text.encode(encoding))
    config = Scheduler.from_pretrained(tmp_path).config
    assert (config.shift, config.sde_window) == (3, ((0, 2), (1, 3)))


@pytest.mark.parametrize("window", [range(2, 4), [(0, 2), range(2, 4)]])
def test_a_range_that_would_pass_for_a_shorter_window_warns(window):
    with pytest.warns(UserWarning, match=r"as the pair \(2, 3\).*Pass \(2, 4\)"):
        Scheduler(sde_window=window)


def test_only_the_steps_may_be_a_set():
    assert Scheduler(sde_steps={8, 3}).config.sde_steps == (3, 8)
    for name in ("sde_window", "noise_level_per_step", "noise_level_per_row"):
        with pytest.raises(ValueError, match=name):
            Scheduler(**{name: {1, 2}})
