"""DPM-Solver++ on the steps without noise, and the shortened tail."""

import copy
import math

import numpy as np
import pytest
import torch
from diffusers import DPMSolverMultistepScheduler
from torch.testing import assert_close

from compat.scheduler import FlowMatchSDEDiscreteScheduler, Rollout


def paper_step(sigmas, x, clean, earlier_clean):
    """DPM-Solver++(2M) as its paper has it, in float64, for three sigmas in a row."""
    before, now, after = (math.log((1 - sigma) / sigma) for sigma in sigmas)
    h = after - now
    half = h / (now - before) / 2
    mixed = (1 + half) * clean - half * earlier_clean
    return sigmas[2] / sigmas[1] * x.double() - (1 - sigmas[2]) * math.expm1(-h) * mixed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("where", "solved"),
    [("after", [{2, 3, 4, 5, 6}, {6}]), ("outside", [{2, 3, 4, 5, 6}, {2, 3, 6}])],
)
def test_each_step_is_the_papers_and_is_replayed(
    backend, make, run, formula, sde_type, dtype, where, solved
):
    windows = [(0, 2), (4, 6)]
    scheduler = make(8, shift=3.0, sde_type=sde_type, sde_window=windows, dpm_solver=where)
    whole, outputs = run(scheduler, torch.randn(2, 3, 5).to(dtype), keep_means=True)
    rollout, sigmas = Rollout.from_state_dict(whole.state_dict()), scheduler.sigmas.tolist()
    assert rollout.next_latents.dtype == dtype
    cleans = [rollout.latents[:, i].double() - sigmas[i] * outputs[i].double() for i in range(8)]
    for step, v in enumerate(outputs):
        batch = rollout[:, step]
        assert_close(batch.replay(v)[:2], (batch.log_probs, batch.means), rtol=0, atol=0)
        for row, x in enumerate(batch.latents):
            if step in solved[row]:
                history = cleans[step][row], cleans[step - 1][row]
                mean = paper_step(sigmas[step - 1 : step + 2], x, *history)
            else:
                level = 0.7 * (step in range(*windows[row]))
                mean, *_ = formula(sde_type, *sigmas[step : step + 2], level, x, v[row], sigmas[1])
            assert_close(batch.means[row], mean.float())


@pytest.mark.parametrize("first", [0, 3])
@pytest.mark.parametrize("arguments", [{}, {"noise_level": 0}, {"noise_level": torch.zeros(2)}])
def test_a_run_without_noise_is_diffusers_solver(make, run, arguments, first):
    theirs = DPMSolverMultistepScheduler(
        use_flow_sigmas=True, flow_shift=3.0, prediction_type="flow_prediction"
    )
    theirs.set_timesteps(9)
    ours = make(
        sigmas=theirs.sigmas[:-1].tolist(), noise_level=len(arguments), dpm_solver="outside"
    )
    x = torch.randn(2, 7)
    rollout, outputs = run(ours, x, first, arguments)
    for timestep, v in zip(theirs.timesteps[first:], outputs, strict=True):
        x = theirs.step(v, timestep, x).prev_sample
    assert_close(rollout.next_latents[:, -1], x)


def test_its_error_falls_with_the_square_of_the_step(make):
    def error(steps, solver):
        """On the way to Gaussian data of mean 2 and deviation 0.5, a standard score is constant."""
        sigmas = torch.linspace(2, -2, steps + 1).sigmoid()  # Even in the solver's own time.
        scheduler = make(sigmas=sigmas.tolist(), noise_level=0, dpm_solver=solver)
        centres, variances = 2 * (1 - sigmas), (1 - sigmas) ** 2 / 4 + sigmas**2
        x = (centres[0] + variances[0].sqrt()).view(1, 1)
        for i, timestep in enumerate(scheduler.timesteps[:-1]):
            v = (sigmas[i] - centres[i] / 8) * (x - centres[i]) / variances[i] - 2
            x = scheduler.step(v, timestep, x).prev_sample
        return (x - centres[-1] - variances[-1].sqrt()).item()

    assert error(40, None) / error(80, None) == pytest.approx(2, rel=0.1)
    assert error(40, "outside") / error(80, "outside") == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize(
    "sigmas", [(1, 1, 0.7, 0.5, 0.5, 0.3, 0.1), (1 + 1e-4, 0.6, 0.8, 0.4, 0.2, 0, 0), (0.5,)]
)
def test_sigmas_that_stall_or_rise_give_no_wild_step(make, run, sigmas):
    scheduler = make(sigmas=sigmas, noise_level=0, dpm_solver="outside")
    scheduler.set_begin_index(0)
    assert run(scheduler, torch.randn(2, 7))[0].next_latents.abs().max() < 6


def test_inverted_sigmas_give_the_same_run(make):
    settings = {"shift": 2.0, "sde_steps": [1], "dpm_solver": "after", "tail_steps": 4}
    ends = []
    for sign in (1, -1):
        scheduler, x = make(12, invert_sigmas=sign < 0, **settings), torch.tensor([[0.3, -1.2]])
        scheduler.generator = torch.Generator().manual_seed(0)
        for timestep in scheduler.timesteps:
            x = scheduler.step(sign * x.sin(), timestep, x).prev_sample
        ends.append(x)
    assert_close(*ends)


def test_gradients_pass_through_the_step_before(make):
    def end(x):
        scheduler = make(6, noise_level=0, dpm_solver="outside")
        for timestep in scheduler.timesteps:
            x = scheduler.step(3 * x, timestep, x).prev_sample
            copy.deepcopy(scheduler)
        return x

    x = torch.ones(1, 1, requires_grad=True)
    assert_close(torch.autograd.grad(end(x), x)[0], end(x))  # The run is linear in x.


def test_nothing_is_carried_into_another_run_or_batch(make, run):
    scheduler, x = make(8, noise_level=0, dpm_solver="outside"), torch.randn(2, 7)
    for timestep in scheduler.timesteps[:3]:
        scheduler.step(-x, timestep, x)
    wider, branched = x.repeat(2, 1), copy.deepcopy(scheduler)
    fall = scheduler.sigmas[3] - scheduler.sigmas[4]
    assert_close(branched.step(wider, 0.0, wider).prev_sample, wider * (1 - fall))
    scheduler.set_timesteps(8)
    assert_close(scheduler.step(x, scheduler.timesteps[3], x).prev_sample, x * (1 - fall))


def test_its_steps_join_a_rollout_that_has_none(make, run):
    (plain, first), (solved, second) = (
        run(make(sde_type="cps", sde_window=(0, 1), dpm_solver=where), torch.randn(2, 7))
        for where in (None, "after")
    )
    batch = Rollout.cat([plain, solved])[:, 2]
    assert torch.equal(batch.replay(torch.cat([first[2], second[2]])).log_prob, batch.log_probs)


def test_calls_that_cannot_take_its_step_say_so(make):
    scheduler, x = make(sde_window=(0, 2), dpm_solver="after"), torch.ones(2, 3, 4)
    scheduler.sample_previous_step(x, x, scheduler.timesteps[:2])
    with pytest.raises(ValueError, match="dpm_solver"):
        scheduler.sample_previous_step(x, x, scheduler.timesteps[1:3])
    with pytest.raises(ValueError, match="dpm_solver"):
        scheduler.step(x, 1000.0, x, per_token_timesteps=x[..., 0])
    with pytest.raises(ValueError, match="tail_steps"):
        FlowMatchSDEDiscreteScheduler(tail_steps=1).set_timesteps(timesteps=[900, 400])
    with pytest.raises(ValueError, match=r"tail_steps .* starts late"):
        make(sde_window=(1, 2), tail_steps=1).step(x, 750.0, x)


@pytest.mark.parametrize("shifting", [{"shift": 3.0}, {"use_dynamic_shifting": True}])
@pytest.mark.parametrize(
    "settings",
    [
        {"sde_window": (5, 9)},
        {"sde_window": [(0, 4), (8, 9)]},
        {"sde_steps": [2, 8]},
        {"noise_level_per_step": [0.5] * 9 + [0] * 16},
    ],
)
def test_the_tail_is_even_in_unshifted_time(run, settings, shifting):
    scheduler = FlowMatchSDEDiscreteScheduler(tail_steps=5, **settings, **shifting)
    scheduler.set_timesteps(sigmas=np.linspace(1, 1 / 25, 25), mu=math.log(3))
    times = torch.cat([1 - torch.arange(9) / 25, torch.linspace(16 / 25, 0, 6)])
    assert_close(scheduler.sigmas, 3 * times / (1 + 2 * times))
    assert_close(scheduler.timesteps, scheduler.sigmas[:-1] * 1000)
    assert run(scheduler, torch.randn(2, 3))[0].noisy.any(0).nonzero().max() == 8


@pytest.mark.parametrize("settings", [{}, {"sde_window": (4, 7)}, {"noise_level": 0}])
def test_a_tail_that_is_short_enough_or_follows_no_noise_stays(make, settings):
    assert torch.equal(make(10, tail_steps=3, **settings).sigmas, make(10).sigmas)
