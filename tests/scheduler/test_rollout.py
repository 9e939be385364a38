import pickle

import pytest
import torch
from torch.testing import assert_close

from compat.scheduler import Rollout


def model(x, timestep):
    return x * (timestep.reshape(-1, 1, 1) / 1000).to(x.dtype) - 1


def generate(scheduler, x, sigmas=(1, 0.75, 0.5, 0.25), **arguments):
    scheduler.set_timesteps(sigmas=sigmas)
    scheduler.set_begin_index(0)
    for timestep in scheduler.timesteps:
        y = scheduler.step(model(x, timestep), timestep, x, **arguments).prev_sample
        x.zero_()  # A pipeline may reuse its latents.
        x = y
    return x


def replay(batch):
    return batch.replay(model(batch.latents, batch.timesteps))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_keeps_each_step_and_replays_as_the_scheduler_does(backend, make, sde_type, dtype):
    scheduler, start = make(sde_type=sde_type), torch.randn(3, 5, 7).to(dtype)
    with scheduler.record(keep_means=True) as recording:
        end = generate(scheduler, start.clone(), return_logprobs=False)
    generate(scheduler, start.clone())
    rollout = recording.rollout()
    assert (rollout.shape, len(rollout)) == ((3, 4), 3)
    assert rollout.timesteps.tolist() == [[1000, 750, 500, 250]] * 3
    assert torch.equal(
        rollout.latents, torch.cat([start[:, None], rollout.next_latents[:, :-1]], 1)
    )
    assert torch.equal(rollout.next_latents[:, -1], end)
    batch = rollout[[2, 0, 0, 1], [3, 0, 2, 1]]
    v = model(batch.latents, batch.timesteps)
    _, *expected = scheduler.sample_previous_step(
        batch.latents, v, batch.timesteps, prev_sample=batch.next_latents, return_sqrt_dt=True
    )
    assert_close(list(batch.replay(v)), expected, rtol=0, atol=0)
    assert_close(expected[:2], [batch.log_probs, batch.means], rtol=0, atol=0)


def test_calls_with_other_schedules_and_settings_add_rows(backend, make):
    scheduler = make()
    with scheduler.record() as recording:
        generate(scheduler, torch.randn(2, 5, 7), sigmas=(1, 0.5, 0.5, 0.1), sde_type="cps")
        generate(scheduler, torch.randn(1, 5, 7), noise_level=0.2)
    scheduler.set_timesteps(2)
    rollout = recording.rollout()
    assert rollout.shape == (3, 4)
    for step in range(4):
        assert torch.equal(replay(rollout[:, step]).log_prob, rollout.log_probs[:, step])


def test_steps_without_noise_can_be_left_out(make):
    scheduler = make(sde_window=(1, 3))
    with scheduler.record(noisy_only=True) as recording:
        generate(scheduler, torch.randn(1, 5, 7))
    assert recording.rollout().timesteps.tolist() == [[750, 500]]
    assert recording.rollout().means is None


def test_per_token_steps_are_replayed(backend, make):
    scheduler, times = make(), torch.tensor([[750.0, 0, 250], [1000, 1000, 0]])
    with scheduler.record() as recording:
        generate(scheduler, torch.randn(2, 3, 4), per_token_timesteps=times)
    batch = recording.rollout()[:, 1]
    assert torch.equal(batch.per_token_timesteps, times)
    assert torch.equal(replay(batch).log_prob, batch.log_probs)
    assert (replay(batch).std_dev_t.shape, replay(batch).sqrt_dt.shape) == ((2, 3, 1), (2, 3))


def test_a_rollout_from_inference_mode_is_saved_joined_and_trained_on(backend, make, tmp_path):
    scheduler = make()
    with torch.inference_mode(), scheduler.record() as recording:
        generate(scheduler, torch.randn(2, 5, 7))
        rollout = recording.rollout()
    torch.save(rollout.state_dict(), tmp_path / "rollout.pt")
    loaded = Rollout.from_state_dict(torch.load(tmp_path / "rollout.pt", weights_only=True))
    both = Rollout.cat([rollout, loaded.to("cpu")])[:, 0]
    assert torch.equal(replay(both).log_prob, rollout.log_probs[:, 0].repeat(2))
    v = torch.zeros(2, 5, 7, requires_grad=True)
    first = rollout[:, 0]
    first.replay(v).log_prob.sum().backward()
    # At the first step the mean is 0.755 x - 0.25 v, and the variance 0.49.
    assert_close(v.grad, (first.next_latents - 0.755 * first.latents) * -0.25 / 0.49 / 35)


def test_misuse_is_explained(make):
    scheduler = make()
    with scheduler.record() as recording:
        with pytest.raises(ValueError, match="took no step"):
            recording.rollout()
        generate(scheduler, torch.randn(2, 5, 7))
    rollout = recording.rollout()
    with pytest.raises(ValueError, match=r"rollout\[:, step\]"):
        rollout.replay(rollout.latents)
    with pytest.raises(ValueError, match="model_output"):
        rollout[:, 0].replay(torch.ones(1, 5, 7))
    with pytest.raises(ValueError, match="one layout"):
        Rollout.cat([rollout, rollout[:, :2]])
    with pytest.raises(ValueError, match="version is 3"):
        Rollout.from_state_dict(rollout.state_dict() | {"version": 3})
    for index in ((0, 0, 0), (..., 0)):
        with pytest.raises(IndexError):
            rollout[index]


def test_one_step_of_each_row_is_contiguous_and_can_be_trained_on(make, run):
    rollout, _ = run(make(), torch.randn(3, 5, 7), keep_means=True)
    with torch.inference_mode():
        batches = rollout[:, 1], rollout[:, 1:][:, 0], rollout[::2, 3], rollout[0]
    for batch in batches:
        tensors = batch.latents, batch.next_latents, batch.means, batch.timesteps
        assert all(each.is_contiguous() and not each.is_inference() for each in tensors)


class TestARolloutOfVersion1:
    def stored(self, rollout):
        """The state that release 0.1.0 gave for the same run. tests/promises has a real one."""
        state = rollout.state_dict()
        del state["step_indices"]
        return state | {"version": 1, "_coefficients": state["_coefficients"][..., :7]}

    @pytest.mark.parametrize("kind", ["plain", "inverted", "tokens"])
    def test_it_gains_what_it_lacked_and_joins_new_ones(self, make, run, sde_type, kind):
        scheduler = make(6, shift=3.0, sde_type=sde_type, invert_sigmas=kind == "inverted")
        scheduler.register_to_config(sde_window=(1, 6))
        times = {"per_token_timesteps": torch.tensor([[700.0, 0, 1000]] * 2)}
        new, _ = run(scheduler, torch.randn(2, 3, 4), arguments=times if kind == "tokens" else {})
        old = Rollout.from_state_dict(self.stored(new))
        both = Rollout.from_state_dict(Rollout.cat([old, new]).state_dict())
        assert old.step_indices is both.step_indices is None
        assert_close(pickle.loads(pickle.dumps(old)).state_dict(), old.state_dict())
        assert torch.equal(old.noisy, new.noisy)
        for step in range(6):
            estimates = replay(both[:, step]).pred_original_sample
            assert_close(estimates[:2], estimates[2:])

    @pytest.mark.parametrize("full_time", [1, 900, 10_000])
    def test_sigmas_that_its_timesteps_do_not_give_are_not_guessed(self, make, run, full_time):
        new, _ = run(make(num_train_timesteps=full_time), torch.randn(2, 3, 4))
        old = Rollout.from_state_dict(self.stored(new))
        assert replay(old[:, 1]).pred_original_sample.isnan().all()
        assert torch.equal(replay(old[:, 1]).log_prob, replay(new[:, 1]).log_prob)
