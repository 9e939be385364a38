"""What the scheduler's step takes and returns, and the process that its steps make."""

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from torch.testing import assert_close

from ..ops.sde.helpers import V, X, Y, seeded


def test_the_forms_of_the_result(backend, make):
    scheduler, x = make(), torch.randn(3, 5)
    y, log_prob, mean, std_dev = scheduler.step(
        x, 1000.0, x, return_dict=False, return_logprobs=False
    )
    assert (y.shape, log_prob, mean.shape, std_dev.shape) == ((3, 5), None, (3, 5), ())
    *_, std_dev, sqrt_dt = scheduler.sample_previous_step(x, x, return_sqrt_dt=True)
    assert (std_dev.shape, sqrt_dt.tolist(), scheduler.step_index) == ((), [0.5] * 3, 1)
    for timestep in (750.0, torch.tensor(750.0), torch.tensor([750.0]).double()):
        *_, one, sqrt_dt = scheduler.sample_previous_step(x, x, timestep, return_sqrt_dt=True)
        assert (one.tolist(), sqrt_dt.tolist()) == ([[std_dev.item()]], [0.5])
    empty = scheduler.sample_previous_step(x[:0], x[:0], scheduler.timesteps[:0])
    assert [tuple(tensor.shape) for tensor in empty] == [(0, 5), (0,), (0, 5), (0, 1)]


def test_a_noise_level_for_each_row(backend, make, sde_type):
    scheduler, levels = make(sde_type=sde_type), [0.0, 0.25, 0.875]
    x, v, y = torch.randn(3, 3, 4, 6)
    replay = scheduler.sample_previous_step
    together = replay(x, v, 750.0, noise_level=torch.tensor(levels)[:, None, None], prev_sample=y)
    for row, level in enumerate(levels):
        alone = replay(x, v, 750.0, noise_level=level, prev_sample=y)
        assert (together[1][row], together[3][row]) == (alone[1][row], alone[3][0])


def test_a_learned_noise_level_gets_its_gradient(make):
    level = torch.tensor(0.7, requires_grad=True)
    mean = make().step(V, 1000.0, X, noise_level=level, sde_type="dance_sde").prev_sample_mean
    mean.sum().backward()
    assert level.grad.item() == pytest.approx(0.7 * 0.25)  # -level * h * sum(x)


@pytest.mark.parametrize("settings", [{"shift": 3.0}, {"invert_sigmas": True}])
def test_no_noise_is_the_parents_step(backend, make, sde_type, settings):
    ours, parent = make(7, **settings), FlowMatchEulerDiscreteScheduler(**settings)
    parent.set_timesteps(7)
    for timestep in ours.timesteps:
        x, v = torch.randn(2, 9), torch.randn(2, 9, requires_grad=True)
        output = ours.step(v, timestep, x, noise_level=0, sde_type=sde_type)
        assert_close(output.prev_sample, parent.step(v, timestep, x).prev_sample)
        assert torch.equal(output.prev_sample, output.prev_sample_mean)
        assert output.log_prob.tolist() == [0, 0]
        assert not torch.autograd.grad(output.log_prob.sum(), v)[0].any()


def test_inverted_sigmas_are_the_same_process_run_the_other_way(backend, make, sde_type):
    plain, inverted = (make(sde_type=sde_type, invert_sigmas=flag) for flag in (False, True))
    for forward, backward in zip(plain.timesteps, inverted.timesteps, strict=True):
        expected = plain.step(V, forward, X, generator=seeded())
        assert_close(dict(inverted.step(-V, backward, X, generator=seeded())), dict(expected))


def test_backward_needs_none_of_the_callers_tensors(backend, make):
    with torch.inference_mode():
        y = Y.clone()
    v = V.clone().requires_grad_()
    _, log_prob, *others = make().sample_previous_step(
        X, v, 1000.0, prev_sample=y, return_sqrt_dt=True
    )
    for tensor in others:
        tensor.mul_(2)
    log_prob.backward()
    assert_close(v.grad, torch.tensor([[[0.12, 0.0725]]]) * -0.25 / 0.98)


def test_noise_is_drawn_unless_the_sample_is_given(backend, make):
    scheduler, generator, twin = make(), seeded(), seeded()
    scheduler.step(V, 1000.0, X, generator=generator, prev_sample=Y)
    assert torch.equal(generator.get_state(), twin.get_state())
    scheduler.step(V, 750.0, X, generator=generator, noise_level=0)
    torch.randn(X.shape, generator=twin)
    assert torch.equal(generator.get_state(), twin.get_state())


def test_a_list_of_generators_gives_one_row_each(backend, make):
    x = X.repeat(2, 1, 1)
    both = make().step(x, 1000.0, x, generator=[seeded(1), seeded(2)]).prev_sample
    assert torch.equal(both[1:], make().step(X, 1000.0, X, generator=seeded(2)).prev_sample)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [(3,), (5, 13), (3, 3001)])
def test_the_replay_ratio_is_exactly_one(backend, make, sde_type, dtype, size):
    scheduler, rows = make(10, shift=3.0, sde_type=sde_type, sde_window=(1, 10)), 19
    x, v = torch.randn(2, 10, rows, *size).to(dtype)
    taken = [scheduler.step(v[i], t, x[i]) for i, t in enumerate(scheduler.timesteps)]
    y, log_probs = (torch.stack([output[field] for output in taken]) for field in (0, 1))
    for grad in (False, True):
        picks = torch.randint(10, (rows,)), torch.randperm(rows)
        by_column = x[picks].transpose(0, -1).contiguous().transpose(0, -1)
        replayed = scheduler.sample_previous_step(
            by_column,
            v[picks].requires_grad_(grad),
            scheduler.timesteps[picks[0]],
            prev_sample=y[picks],
        )
        assert torch.equal(replayed[1], log_probs[picks])


def sample_gaussian(scheduler, std, rows):
    """Yields the latents after each step towards data of mean 2, by the exact velocity."""
    x = torch.randn(1, rows)
    for timestep, sigma in zip(scheduler.timesteps, scheduler.sigmas, strict=False):
        signal = 1 - sigma
        v = (sigma - signal * std**2) * (x - signal * 2) / ((signal * std) ** 2 + sigma**2) - 2
        yield (x := scheduler.step(v, timestep, x).prev_sample)


def test_gaussian_data_is_sampled_with_its_mean_and_spread(backend, make, sde_type):
    *_, x = sample_gaussian(make(500, sde_type=sde_type), 0.5, 20_000)
    assert x.mean().item() == pytest.approx(2, abs=0.015)
    assert x.std().item() == pytest.approx(0.42 if sde_type == "cps" else 0.5, abs=0.01)


def test_cps_keeps_the_marginals_of_a_point_mass(backend, make):
    scheduler = make(20, sde_type="cps")
    spreads = torch.stack([x.std() for x in sample_gaussian(scheduler, 0, 50_000)])
    assert_close(spreads, scheduler.sigmas[1:], rtol=0.015, atol=1e-5)


class TestPerTokenTimesteps:
    times = torch.tensor([[1000.0, 750, 600, 0], [250, 0, 0, 100], [0, 0, 0, 0]])
    next_sigmas = ((0.75, 0.5, 0.5, 0), (0, 0, 0, 0), (0, 0, 0, 0))

    def test_no_noise_is_the_parents_step(self, backend, make, sde_type):
        parent, (x, v) = FlowMatchEulerDiscreteScheduler(), torch.randn(2, 3, 4, 5)
        parent.set_timesteps(sigmas=[1, 0.75, 0.5, 0.25])
        ours = make(noise_level=0, sde_type=sde_type)
        steps = [s.step(v, 1000.0, x, per_token_timesteps=self.times) for s in (ours, parent)]
        assert_close(*[step.prev_sample for step in steps])

    def test_each_token_takes_its_own_step(self, backend, make, formula, score, sde_type):
        scheduler, (x, v) = make(sde_type=sde_type), torch.randn(2, 3, 4, 5)
        y, log_prob, mean, std_dev, sqrt_dt = scheduler.sample_previous_step(
            x, v, per_token_timesteps=self.times, return_sqrt_dt=True
        )
        assert (std_dev.shape, sqrt_dt.shape) == ((3, 4, 1), (3, 4))
        assert torch.equal(y[self.times == 0], x[self.times == 0])
        scores = [[], [], [0]]
        for row, token in self.times.nonzero().tolist():
            at, sigma = (row, token), self.times[row, token].item() / 1000
            m, s, _ = formula(sde_type, sigma, self.next_sigmas[row][token], 0.7, x[at], -v[at])
            assert_close(mean[at], m.float())
            scores[row].append(float(score(sde_type, y[at], m, s)))
        assert log_prob.tolist() == pytest.approx([sum(s) / len(s) for s in scores], abs=1e-5)
        again = scheduler.step(v, 1000.0, x, per_token_timesteps=self.times, prev_sample=y)
        assert torch.equal(again.log_prob, log_prob)
