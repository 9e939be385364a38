"""The step's values and gradients, against golden values and the papers' formulas in float64."""

import pytest
import torch
from torch.testing import assert_close

import compat

from .helpers import V, X, Y, seeded

GOLDEN = [
    ("sde", 0, [0.63, -1.5725], 1.4, -0.572292, [1.7087, -1.7779]),
    ("sde", 1, [0.599375, -1.587813], 1.212435, -0.439102, None),
    ("dance_sde", 0, [0.81375, -1.94], 0.35, -0.272513, [1.3531, -2.0427]),
    ("dance_sde", 3, [0.538125, -1.618438], 0.35, 0.010642, None),
    ("cps", 0, [0.465493, -1.243486], 0.668255, -0.073372, [1.4953, -1.4396]),
    ("cps", 3, [0.875, -2.0625], 0, -0.166016, None),
]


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


@pytest.mark.verifies("sde_step")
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


def test_leaving_out_the_normaliser_keeps_only_the_squared_term(backend, make):
    output = make().step(V, 1000.0, X, prev_sample=Y, include_logprob_normalizer=False)
    assert output.log_prob.item() == pytest.approx(-(0.12**2 + 0.0725**2) / 2 / 0.98, rel=1e-4)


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
