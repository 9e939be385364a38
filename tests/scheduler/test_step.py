"""The step's values and gradients."""

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from torch.testing import assert_close

import compat

X, V, Y = (torch.tensor([[pair]]) for pair in ([1.0, -2], [0.5, 0.25], [0.75, -1.5]))
GOLDEN = [
    ("sde", 0, [0.63, -1.5725], 1.4, -0.572292, [1.7087, -1.7779]),
    ("sde", 1, [0.599375, -1.587813], 1.212435, -0.439102, None),
    ("dance_sde", 0, [0.81375, -1.94], 0.35, -0.272513, [1.3531, -2.0427]),
    ("dance_sde", 3, [0.538125, -1.618438], 0.35, 0.010642, None),
    ("cps", 0, [0.465493, -1.243486], 0.668255, -0.073372, [1.4953, -1.4396]),
    ("cps", 3, [0.875, -2.0625], 0, -0.166016, None),
]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(("kind", "index", "mean", "std_dev", "log_prob", "drawn"), GOLDEN)
def test_golden_values(backend, make, kind, index, mean, std_dev, log_prob, drawn):
    scheduler = make()
    timestep = scheduler.timesteps[index]
    with compat.trace() as trace:
        output = scheduler.step(V, timestep, X, prev_sample=Y, sde_type=kind)
    served_by = "reference" if backend == "portable" else backend  # It has no step of its own.
    assert [(call.op, call.backend) for call in trace.calls] == [("sde_step", served_by)]
    assert scheduler.step_index == index + 1
    assert torch.equal(output.prev_sample, Y)
    assert output.prev_sample_mean.flatten().tolist() == pytest.approx(mean, abs=1e-5)
    assert output.std_dev_t.item() == pytest.approx(std_dev, abs=1e-5)
    assert output.log_prob.item() == pytest.approx(log_prob, abs=1e-5)
    if drawn:
        y = make().step(V, timestep, X, generator=seeded(), sde_type=kind).prev_sample
        assert y.flatten().tolist() == pytest.approx(drawn, abs=1e-4)


@pytest.mark.parametrize("level", [0.3, 1.4])
def test_rows_from_different_steps_follow_the_formulas(
    backend, make, formula, score, sde_type, level
):
    scheduler, steps = make(9, shift=3.0), [4, 0, 8, 1, 4]
    sigmas = scheduler.sigmas.tolist()
    x, v = (torch.randn(5, 3, 7, 11, requires_grad=True) for _ in range(2))
    y, log_prob, mean, std_dev, sqrt_dt = scheduler.sample_previous_step(
        x, v, scheduler.timesteps[steps], seeded(), None, level, None, sde_type, True, True
    )
    assert (std_dev.shape, sqrt_dt.shape, scheduler.step_index) == ((5, 1, 1, 1), (5,), None)
    noise, expected = torch.randn(x.shape, generator=seeded()), []
    for row, i in enumerate(steps):
        m, s, g = formula(sde_type, sigmas[i], sigmas[i + 1], level, x[row], v[row], sigmas[1])
        expected.append((m + s * noise[row], score(sde_type, y[row].detach(), m, s), m))
        assert std_dev[row].item() == pytest.approx(g, rel=1e-5)
        assert sqrt_dt[row].item() == pytest.approx((sigmas[i] - sigmas[i + 1]) ** 0.5, rel=1e-5)
    for actual, rows in zip((y, log_prob, mean), zip(*expected, strict=True), strict=True):
        wanted, incoming = torch.stack(rows).float(), torch.randn_like(actual)
        assert_close(actual, wanted, rtol=1e-5, atol=2e-5)
        grads = [
            torch.autograd.grad(value, (x, v), incoming, retain_graph=True)
            for value in (actual, wanted)
        ]
        assert_close(*grads, rtol=1e-4, atol=1e-5)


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


def test_leaving_out_the_normaliser_keeps_only_the_squared_term(backend, make):
    output = make().step(V, 1000.0, X, prev_sample=Y, include_logprob_normalizer=False)
    assert output.log_prob.item() == pytest.approx(-(0.12**2 + 0.0725**2) / 2 / 0.98, rel=1e-4)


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


@pytest.mark.parametrize(
    ("sample", "output", "result"),
    [
        (torch.bfloat16, torch.bfloat16, torch.bfloat16),
        (torch.float16, torch.float16, torch.float16),
        (torch.float32, torch.bfloat16, torch.float32),
        (torch.bfloat16, torch.float32, torch.float32),
        (torch.float16, torch.bfloat16, torch.float32),
        (torch.float64, torch.float64, torch.float32),
    ],
)
def test_every_mix_of_dtypes_is_worked_in_float32(backend, make, sample, output, result):
    x, v = torch.randn(2, 37).to(sample), torch.randn(2, 37).to(output)
    with torch.autocast("cpu"):
        y, *others = make().step(v, 1000.0, x, generator=seeded(), return_dict=False)
    wide = make().step(v.float(), 1000.0, x.float(), generator=seeded())
    assert_close(y, wide.prev_sample.to(result), rtol=0, atol=0)
    assert {tensor.dtype for tensor in others} == {torch.float32}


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
