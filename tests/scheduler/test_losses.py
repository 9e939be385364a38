"""The terms of a loss that a replay gives, against their definitions in float64."""

import pickle

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from compat._base.torch_private import tree_leaves
from compat.scheduler import Replay


def expected_terms(formula, kind, sigmas, x, y, old, new, other):
    """Return std, the clean sample, the KL divergence and GRPO-Guard's equation, for one row."""
    (before, std, _), (now, *_), (reference, *_) = (
        formula(kind, *sigmas, 0.7, x, v) for v in (old, new, other)
    )
    clean = x.double() - sigmas[0] * new.double()
    if std == 0:
        return std, clean, 0 * now.sum(), 0 * now.sum()
    policy, old_policy = Normal(now, std), Normal(before, std)
    log_ratio = (policy.log_prob(y.double()) - old_policy.log_prob(y.double())).mean()
    bias = (now - before).square().mean() / (2 * std**2)
    return (
        std,
        clean,
        kl_divergence(policy, Normal(reference, std)).mean(),
        std * (log_ratio + bias),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("inverted", [False, True])
def test_rows_from_different_steps(backend, make, run, formula, sde_type, dtype, inverted):
    scheduler, sign = make(sde_type=sde_type, invert_sigmas=inverted), -1 if inverted else 1
    rollout, outputs = run(scheduler, torch.randn(4, 3, 5).to(dtype), keep_means=True)
    rows, steps = [0, 1, 2, 3], [2, 0, 3, 1]
    batch, old = rollout[rows, steps], torch.stack(outputs, 1)[rows, steps]
    new, other = (torch.randn(4, 3, 5, requires_grad=True) for _ in range(2))
    replay = batch.replay(new)
    terms = replay.pred_original_sample, replay.kl(batch.replay(other)), replay.guard_log_ratio
    assert replay.std.shape == (4, 1, 1)
    for row, step in enumerate(steps):
        sigmas, velocities = (1 - step / 4, 0.75 - step / 4), (old, new, other)
        tensors = batch.latents[row], batch.next_latents[row], *(sign * v[row] for v in velocities)
        std, *expected = expected_terms(formula, sde_type, sigmas, *tensors)
        assert replay.std[row].item() == pytest.approx(std)
        for ours, theirs in zip(terms, expected, strict=True):
            assert_close(ours[row], theirs.float())
            sums = ours[row].sum(), theirs.sum()
            assert_close(*[torch.autograd.grad(each, new, retain_graph=True) for each in sums])
    terms[1].sum().backward()
    assert other.grad is None
    unchanged = batch.replay(old)
    assert unchanged.guard_log_ratio.tolist() == unchanged.kl(unchanged).tolist() == [0] * 4


def test_a_step_without_noise_adds_nothing_to_a_loss(backend, make, run, sde_type):
    rollout, _ = run(make(sde_type=sde_type, sde_steps=[0]), torch.randn(2, 5), keep_means=True)
    batch, v = rollout[:, 1], torch.randn(2, 5, requires_grad=True)
    replay = batch.replay(v)
    terms = torch.stack([replay.kl(batch.replay(-v)), replay.guard_log_ratio, replay.std[:, 0]])
    terms.sum().backward()
    assert not terms.any()
    assert not v.grad.any()


def test_a_small_divergence_keeps_its_digits(make, run, formula):
    rollout, (v, *_) = run(make(), torch.randn(1, 50) * 10)
    batch, moved = rollout[:, 0], v + 1e-5 * torch.randn(1, 50)
    tensors = batch.latents, batch.next_latents, v, moved, v
    expected = expected_terms(formula, "sde", (1, 0.75), *tensors)[2].item()
    assert batch.replay(moved).kl(batch.replay(v)).item() == pytest.approx(expected, 1e-5, 0)


def test_tokens_that_stay_do_not_count(backend, make, run, formula, sde_type):
    times = {"per_token_timesteps": torch.tensor([[750.0, 0, 500], [0, 0, 0]])}
    x, new, other = torch.randn(3, 2, 3, 5)
    rollout, (old, *_) = run(make(sde_type=sde_type), x, arguments=times, keep_means=True)
    batch = rollout[:, 0]
    replay, totals = batch.replay(new), torch.zeros(2, 2)
    for token, sigmas in ((0, (0.75, 0.5)), (2, (0.5, 0.25))):
        tensors = [each[0, token] for each in (x, batch.next_latents, -old, -new, -other)]
        std, clean, *terms = expected_terms(formula, sde_type, sigmas, *tensors)
        assert replay.std[0, token].item() == pytest.approx(std)
        assert_close(replay.pred_original_sample[0, token], clean.float())
        totals[:, 0] += torch.stack(terms) / 2
    assert_close(torch.stack([replay.kl(batch.replay(other)), replay.guard_log_ratio]), totals)


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_empty_latents(make, run, shape):
    rollout, (v, *_) = run(make(), torch.zeros(shape), keep_means=True)
    replay = rollout[:, 0].replay(v)
    assert replay.kl(replay).tolist() == replay.guard_log_ratio.tolist() == [0] * shape[0]


def test_a_replay_is_still_a_named_tuple_of_four(make, run):
    rollout, (v, *_) = run(make(), torch.randn(2, 5))
    replay = rollout[:, 0].replay(v)
    assert list(replay._asdict()) == ["log_prob", "prev_sample_mean", "std_dev_t", "sqrt_dt"]
    assert_close(tuple(Replay(*replay)), tuple(replay))
    assert_close(tree_leaves(replay), list(replay))
    assert_close(pickle.loads(pickle.dumps(replay))._asdict(), replay._asdict())


def test_torch_admits_a_replay_by_the_name_that_the_first_release_stored(make, run, tmp_path):
    rollout, (v, *_) = run(make(), torch.randn(2, 5))
    torch.save(replay := rollout[:, 0].replay(v), path := tmp_path / "replay.pt")
    assert b"compat.scheduler.rollout\nReplay\n" in path.read_bytes()
    with torch.serialization.safe_globals([Replay]):
        assert_close(torch.load(path, weights_only=True)._asdict(), replay._asdict())


def test_misuse_is_explained(make, run):
    rollout, (v, *_) = run(make(), torch.randn(2, 5))
    replay = rollout[:, 0].replay(v)
    assert replay.kl(rollout[:, 0].replay(v)).tolist() == [0, 0]
    for elsewhere in (rollout[:, 1], rollout[[1, 0], 0], rollout[:1, 0]):
        with pytest.raises(ValueError, match="same rows and steps"):
            replay.kl(elsewhere.replay(elsewhere.latents))
    with pytest.raises(TypeError, match="reference must be a Replay"):
        replay.kl(v)
    with pytest.raises(ValueError, match="keep_means=True"):
        _ = replay.guard_log_ratio
    with pytest.raises(ValueError, match="rebuilt from its four values"):
        replay.kl(Replay(*replay))
