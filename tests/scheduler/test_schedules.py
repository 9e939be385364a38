"""Unusual schedules, the lookup of timesteps, and waits for the device."""

import math

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from compat.scheduler import FlowMatchSDEDiscreteScheduler

SPACINGS = [{}, *({f"use_{name}_sigmas": True} for name in ("karras", "exponential", "beta"))]
CONFIGS = st.builds(
    lambda spacing, **others: spacing | others,
    st.sampled_from(SPACINGS),
    shift=st.floats(-5, 7).map(math.exp),
    use_dynamic_shifting=st.booleans(),
    time_shift_type=st.sampled_from(["exponential", "linear"]),
    shift_terminal=st.sampled_from([None, 0.02, 0.5, 0.9999]),
    invert_sigmas=st.booleans(),
    sde_type=st.sampled_from(["sde", "cps", "dance_sde"]),
    noise_level=st.sampled_from([0, 1e-25, 1e-7, 0.7, 1]),
)
ODD_SIGMAS = st.sampled_from([1, 1 - 1e-7, 1 - 1e-5, 1 + 1e-4, 0.999, 1e-30, 0])
LENGTHS = st.one_of(
    st.sampled_from([1, 2, 3, 4, 10, 50, 2000]).map(lambda n: {"num_inference_steps": n}),
    st.lists(st.floats(0, 1) | ODD_SIGMAS, min_size=1, max_size=6).map(
        lambda sigmas: {"sigmas": sorted(sigmas, reverse=True)}
    ),
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=150)
@given(config=CONFIGS, length=LENGTHS, mu=st.floats(0.1, 6))
@example(config={"shift": 1.32}, length={"num_inference_steps": 10}, mu=1)
@example(config={"shift": 0.01}, length={"num_inference_steps": 10}, mu=1)
@example(config={}, length={"sigmas": [0.5, 0.9, 0.2, -0.1]}, mu=1)
def test_no_finite_schedule_gives_a_nan_or_a_wild_step(backend, config, length, mu):
    scheduler = FlowMatchSDEDiscreteScheduler(**config)
    try:
        scheduler.set_timesteps(**length, mu=mu)
    except (
        ValueError,
        TypeError,
    ):  # diffusers takes a logarithm or a root of a sigma of 0 or less.
        assume(False)
    assume(scheduler.sigmas.abs().max() < 1.01)
    scheduler.set_begin_index(0)
    count = len(scheduler.timesteps)
    x, v = torch.randn(2, count, 256, requires_grad=True)
    outputs = [scheduler.sample_previous_step(x, v, scheduler.timesteps, return_sqrt_dt=True)]
    outputs += [scheduler.step(v, t, x, return_dict=False) for t in scheduler.timesteps[:3]]
    for y, log_prob, *others in outputs:
        # Unit inputs, with scales of at most 1 for x, 1.5 for v and 2 for the noise.
        assert y.std(1).max() < 3.2
        grads = torch.autograd.grad(log_prob.sum(), (x, v))
        assert all(tensor.isfinite().all() for tensor in (log_prob, *others, *grads))


@pytest.mark.parametrize("first", [1 + 2**-23, 1 - 2**-24, 1 - 1e-4, 1 + 1e-4])
def test_a_first_sigma_near_one_steps_as_one_does(backend, make, sde_type, first):
    near, exact = make(sde_type=sde_type), make(sde_type=sde_type)
    near.sigmas[0] = first
    x, v, y = torch.randn(3, 2, 9)
    outputs = [dict(s.step(v, 1000.0, x, prev_sample=y)) for s in (near, exact)]
    assert_close(*outputs, rtol=2e-3, atol=2e-3)


def test_a_repeated_one_stands_still_and_looks_ahead_to_the_first_sigma_below(backend, make):
    scheduler, x = make(sigmas=[1, 1, 0.75]), torch.randn(2, 9)
    scheduler.set_begin_index(0)
    still, moving = (scheduler.step(x, 1000.0, x) for _ in range(2))
    assert torch.equal(still.prev_sample, x)
    assert still.log_prob.tolist() == [0, 0]
    assert [still.std_dev_t.item(), moving.std_dev_t.item()] == pytest.approx([1.4, 1.4])


@pytest.mark.parametrize(
    "settings", [{}, {"shift": 1.32}, {"use_dynamic_shifting": True}, {"use_unipc_sigmas": True}]
)
def test_one_step_with_a_terminal_sigma_goes_from_noise_to_data(settings):
    scheduler = FlowMatchSDEDiscreteScheduler(shift_terminal=0.02, noise_level=0, **settings)
    scheduler.set_timesteps(1, mu=0.8)
    x, v = torch.randn(2, 3, 5)
    assert scheduler.sigmas.tolist() == pytest.approx([1, 0], abs=2e-3)  # UniPC starts under 1.
    y = scheduler.step(v, scheduler.timesteps[0], x).prev_sample
    assert_close(y, x - scheduler.sigmas[0] * v)


class TestWansConfig:
    def unipc(self, **settings):
        flow = {"use_flow_sigmas": True, "flow_shift": 3.0, "prediction_type": "flow_prediction"}
        return UniPCMultistepScheduler(**flow | settings)

    def swapped(self, config, **settings):
        scheduler = FlowMatchSDEDiscreteScheduler.from_config(config, **settings)
        scheduler.set_timesteps(10)
        return scheduler

    @pytest.mark.filterwarnings("error::UserWarning")
    @pytest.mark.parametrize("settings", [{}, {"final_sigmas_type": "sigma_min"}])
    def test_its_schedule_can_be_kept_and_saved(self, settings, tmp_path):
        unipc = self.unipc(**settings)
        unipc.set_timesteps(10)
        self.swapped(unipc.config, use_unipc_sigmas=True).save_pretrained(tmp_path)
        ours = self.swapped(FlowMatchSDEDiscreteScheduler.load_config(tmp_path))
        assert torch.equal(ours.sigmas, unipc.sigmas)
        assert ours.timesteps.tolist() == unipc.timesteps.tolist()
        x = torch.randn(2, 500)
        assert all(ours.step(x, t, x).prev_sample.std() < 2 for t in ours.timesteps)

    def test_the_released_schedule_stays_and_warns_unless_it_was_chosen(self, recwarn):
        euler = FlowMatchEulerDiscreteScheduler(shift=3.0)
        euler.set_timesteps(10)
        chosen = self.swapped(self.unipc().config, use_unipc_sigmas=False)
        assert not recwarn
        with pytest.warns(UserWarning, match="use_unipc_sigmas=True"):
            unaware = self.swapped(self.unipc().config)
        assert torch.equal(unaware.sigmas, euler.sigmas)
        assert torch.equal(chosen.sigmas, euler.sigmas)

    @pytest.mark.filterwarnings("ignore:.*use_unipc_sigmas")
    def test_its_flow_shift_is_the_shift(self):
        config = self.unipc(flow_shift=5.0).config
        assert self.swapped(config).shift == 5
        assert self.swapped(config, flow_shift=8.0).shift == 8
        assert self.swapped(self.swapped(config, shift=2.0).config).shift == 2
        with pytest.raises(ValueError, match=r"^flow_shift must be"):
            self.swapped({**config, "flow_shift": None})


def test_a_repeated_timestep_means_its_second_place(make):
    scheduler, x = make(sigmas=[1, 0.5, 0.5, 0.5, 0.25]), torch.ones(1, 1)
    place = FlowMatchEulerDiscreteScheduler.index_for_timestep(scheduler, 500.0)
    scheduler.step(x, 500.0, x)
    assert scheduler.step_index - 1 == place == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_timesteps_are_found_in_the_rounded_schedule(make, dtype):
    scheduler, (x, v, y) = make(10, shift=3.0), torch.randn(3, 10, 4)
    exact, rounded = (
        scheduler.sample_previous_step(x, v, timesteps, prev_sample=y)
        for timesteps in (scheduler.timesteps, scheduler.timesteps.to(dtype))
    )
    assert_close(rounded, exact, rtol=0, atol=0)
    scheduler.step(v, scheduler.timesteps[7].to(dtype), x)
    assert scheduler.step_index == 8


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_token_timesteps_travel_the_whole_schedule(make, dtype):
    scheduler, x, v = make(10, shift=3.0, noise_level=0), torch.zeros(1, 2, 1), torch.ones(1, 2, 1)
    for t in scheduler.timesteps:
        x = scheduler.step(v, t, x, per_token_timesteps=t.expand(1, 2).to(dtype)).prev_sample
    assert_close(x, v)


def test_sigmas_are_read_as_they_stand(make):
    scheduler, x = make(noise_level=0), torch.ones(1, 1)
    assert scheduler.step(x, 1000.0, x).prev_sample == 0.75
    scheduler.sigmas = torch.tensor([1, 0.5, 0.375, 0.25, 0])
    assert scheduler.step(x, 750.0, x).prev_sample == 0.875
    scheduler.sigmas[3] = math.nan
    with pytest.raises(ValueError, match="sigmas"):
        scheduler.step(x, 500.0, x)


class Waits(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__.startswith(("_local_scalar_dense", "nonzero", "equal"))
        if function is torch.ops.aten._to_copy.default and not kwargs.get("non_blocking"):
            self.count += kwargs.get("device", args[0].device) != args[0].device
        return function(*args, **(kwargs or {}))


def test_later_steps_read_no_value(backend, make, sde_type):
    scheduler, x = make(sde_type=sde_type, sde_window=(1, 3)), torch.ones(2, 3)
    scheduler.step(x, scheduler.timesteps[0], x)
    with Waits() as waits, scheduler.record():
        for timestep in scheduler.timesteps[1:]:
            scheduler.step(x, timestep, x)
    assert waits.count == 0


@pytest.mark.parametrize("generator", [None, torch.Generator(), [torch.Generator()] * 2])
@pytest.mark.parametrize(
    "settings",
    [
        {"sde_window": [(0, 2), (1, 3)], "noise_level_per_row": [0.3, 0.7], "dpm_solver": "after"},
        {"sde_steps": [1, 2], "dpm_solver": "outside", "tail_steps": 3},
    ],
)
def test_no_setting_or_generator_makes_a_step_wait(settings, generator):
    scheduler = FlowMatchSDEDiscreteScheduler(**settings)
    scheduler.generator, x = generator, torch.empty(2, 3, device="meta")
    scheduler.set_timesteps(8, "meta")
    scheduler.set_begin_index(0)
    with Waits() as waits, scheduler.record(noisy_only=True, keep_means=True):
        for timestep in scheduler.timesteps:
            x = scheduler.step(x, timestep, x).prev_sample
    assert (waits.count, x.device.type) == (0, "meta")


@pytest.mark.parametrize("schedule_device", ["cpu", "meta"])
def test_it_runs_on_a_device_that_has_no_values(sde_type, schedule_device):
    scheduler = FlowMatchSDEDiscreteScheduler(sde_type=sde_type)
    scheduler.set_timesteps(4, schedule_device)
    scheduler.set_begin_index(0)
    x = torch.empty(2, 3, 5, device="meta")
    for times in (None, x[..., 0]):
        output = scheduler.step(x, scheduler.timesteps[0], x, per_token_timesteps=times)
        assert {(t.device.type, t.dtype) for t in output.values()} == {("meta", torch.float32)}
