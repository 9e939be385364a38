"""Which steps and rows get noise, and what a rollout keeps of them."""

import pytest
import torch
from torch.testing import assert_close

A, B, C = 0.25, 0.5, 0.875


@pytest.mark.parametrize(
    ("settings", "levels"),
    [
        ({"sde_steps": [2, 0], "noise_level": A}, [[A, 0, A, 0]] * 2),
        ({"sde_window": [(0, 2), (1, 9)], "noise_level": A}, [[A, A, 0, 0], [0, A, A, A]]),
        ({"noise_level_per_step": [A, 0, B, C]}, [[A, 0, B, C]] * 2),
        ({"noise_level_per_step": [A, 0, B, C], "sde_steps": [1, 2]}, [[0, 0, B, 0]] * 2),
        # As many rows as steps, so that only the setting's name tells the two apart.
        ({"noise_level_per_row": [A, 0, B, C]}, [[level] * 4 for level in (A, 0, B, C)]),
        ({"noise_level_per_row": [A, B], "sde_window": (1, 2)}, [[0, A, 0, 0], [0, B, 0, 0]]),
        (
            {"noise_level_per_step": [A, B, C, A], "sde_window": [(2, 3), (0, 2)]},
            [[0, 0, C, 0], [A, B, 0, 0]],
        ),
    ],
)
def test_each_row_takes_each_step_at_its_level(make, run, formula, sde_type, settings, levels):
    scheduler, rows = make(sde_type=sde_type, **settings), len(levels)
    scheduler.generator, twin = (torch.Generator().manual_seed(3) for _ in range(2))
    rollout, outputs = run(scheduler, torch.randn(rows, 3, 5))
    assert rollout.step_indices.tolist() == [[0, 1, 2, 3]] * rows
    for step, v in enumerate(outputs):
        batch, noise = rollout[:, step], torch.randn(rows, 3, 5, generator=twin)
        assert torch.equal(batch.replay(v).log_prob, batch.log_probs)
        for row in range(rows):
            sigmas = 1 - step / 4, 0.75 - step / 4
            mean, std, _ = formula(sde_type, *sigmas, levels[row][step], batch.latents[row], v[row])
            assert_close(batch.next_latents[row], (mean + std * noise[row]).float())
            assert batch.noisy[row].item() == (std > 0)


@pytest.mark.parametrize(
    ("settings", "kept", "noisy"),
    [
        ({"sde_type": "cps"}, [[0, 1, 2]] * 2, None),
        ({"sigmas": (1, 0.5, 0.4, 0.4, 0.2)}, [[0, 1, 3, 4]] * 2, None),
        ({"sde_steps": [0, 3]}, [[0, 3]] * 2, None),
        ({"sde_window": [(2, 4), (0, 2)]}, [[2, 3], [0, 1]], None),
        ({"sde_window": [(3, 4), (1, 3)]}, [[1, 3], [1, 2]], [[False, True], [True, True]]),
        ({"sde_window": (1, 2), "noise_level_per_row": [0, 1]}, [[1], [1]], [[False], [True]]),
    ],
)
def test_noisy_only_keeps_each_rows_own_noisy_steps(make, run, settings, kept, noisy):
    scheduler = make(**settings)
    with scheduler.record() as everything:
        rollout, _ = run(scheduler, torch.randn(2, 3, 5), noisy_only=True)
    assert rollout.step_indices.tolist() == kept
    assert rollout.noisy.tolist() == (noisy or [[True] * len(kept[0])] * 2)
    assert_close(rollout.state_dict(), everything.rollout()[[[0], [1]], kept].state_dict())


@pytest.mark.parametrize(
    ("windows", "kept"),
    [
        ([(0, 2), (2, 4)], [[0, 1], [0, 1], [2, 3], [2, 3]]),
        ([(3, 4), (1, 2)], [[3], [3], [1], [1]]),
        ([[(1, 2), (2, 3)], [(0, 2), (1, 3)]], [[1, 2], [1, 2], [0, 1], [1, 2]]),
    ],
)
def test_noisy_only_fills_up_the_rows_of_one_call_to_those_of_another(make, run, windows, kept):
    scheduler = make(sde_type="cps")
    with scheduler.record(noisy_only=True) as recording, scheduler.record() as everything:
        for window in windows:
            scheduler.register_to_config(sde_window=window)
            scheduler.set_timesteps(4)
            run(scheduler, torch.randn(2, 5))
    expected = everything.rollout()[[[0], [1], [2], [3]], kept]
    assert_close(recording.rollout().state_dict(), expected.state_dict())


def test_calls_with_windows_of_other_lengths_are_refused(make, run):
    scheduler = make()
    with scheduler.record(noisy_only=True) as recording:
        for end in (1, 3):
            scheduler.register_to_config(sde_window=(0, end))
            scheduler.set_timesteps(4)
            run(scheduler, torch.randn(2, 5))
    with pytest.raises(ValueError, match=r"different numbers of steps, \[1, 3\]"):
        recording.rollout()


def test_noisy_only_keeps_steps_that_were_passed_a_tensor(make, run):
    levels = {"noise_level": torch.tensor([0.0, 0.5])}
    rollout, _ = run(make(sde_type="cps"), torch.randn(2, 5), arguments=levels, noisy_only=True)
    assert rollout.noisy.tolist() == [[False] * 4, [True, True, True, False]]


def test_a_recording_of_only_the_last_step_of_cps_is_empty(make, run):
    with pytest.raises(ValueError, match="no step with noise"):
        run(make(sde_type="cps", sde_steps=[3]), torch.randn(2, 5), noisy_only=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings",
    [
        {"sde_window": (0, 2)},
        {"sde_window": [(0, 2)] * 2},
        {"sde_steps": [0, 1]},
        {"noise_level_per_step": [A, B, 0]},
    ],
)
def test_steps_can_be_counted_from_a_runs_first(make, run, settings):
    rollout, _ = run(make(count_from_first_step=True, **settings), torch.randn(2, 5), first=1)
    assert rollout.step_indices.tolist() == [[1, 2, 3]] * 2
    assert rollout.noisy.tolist() == [[True, True, False]] * 2


def test_a_late_start_warns_only_if_it_skips_a_chosen_step(make, run, recwarn):
    run(make(sde_window=(1, 3)), torch.randn(2, 5), first=1)
    assert not recwarn
    for name, value in (("sde_steps", [0, 2]), ("sde_window", [(1, 3), (0, 2)])):
        with pytest.warns(UserWarning, match=f"{name} .* starts at step 1"):
            run(make(**{name: value}), torch.randn(2, 5), first=1)


def test_a_replay_by_hand_counts_from_a_first_step_that_it_knows(make):
    scheduler = make(sde_type="dance_sde", sde_steps=[0, 2], count_from_first_step=True)
    x = torch.ones(4, 2)
    with pytest.raises(ValueError, match="set_begin_index"):
        scheduler.sample_previous_step(x, x, scheduler.timesteps)
    scheduler.set_begin_index(1)
    std = scheduler.sample_previous_step(x, x, scheduler.timesteps)[3]
    assert std.flatten().tolist() == pytest.approx([0, 0.35, 0, 0.35])


def test_tokens_follow_their_rows_window(make, run):
    times = {"per_token_timesteps": torch.tensor([[750.0, 0], [0, 500]])}
    scheduler = make(sde_window=[(0, 1), (2, 3)])
    rollout, _ = run(scheduler, torch.randn(2, 2, 5), arguments=times, noisy_only=True)
    assert rollout.step_indices.tolist() == [[0], [2]]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sde_window", [(0, 1)]),
        ("noise_level_per_row", [A] * 4),
        ("noise_level_per_step", [A] * 2),
        ("noise_level_per_step", [A] * 5),
        ("sde_steps", [0, 4]),
    ],
)
def test_a_list_that_does_not_fit_the_rows_or_the_steps_is_named(make, name, value):
    scheduler, x = make(**{name: value}), torch.ones(2, 3)
    with pytest.raises(ValueError, match=name):
        scheduler.step(x, 1000.0, x)
    assert scheduler.step_index is None
    assert scheduler.step(x, 1000.0, x, noise_level=0.7).std_dev_t.item() == pytest.approx(1.4)


def test_a_replay_by_hand_refuses_settings_for_each_row(make):
    scheduler, x = make(sde_window=[(0, 1), (1, 2)]), torch.ones(2, 3)
    with pytest.raises(ValueError, match="sde_window cannot follow rows"):
        scheduler.sample_previous_step(x, x, 1000.0)
    std = scheduler.sample_previous_step(x, x, 1000.0, noise_level=0.7)[3]
    assert std.item() == pytest.approx(1.4)


def test_a_setting_is_read_as_it_stands(make):
    scheduler, x = make(sde_type="dance_sde"), torch.ones(1, 3)
    scheduler.config.sde_window = window = [0, 1]
    first = scheduler.step(x, 1000.0, x).std_dev_t.item()
    window[1] = 2
    assert [first, scheduler.step(x, 750.0, x).std_dev_t.item()] == pytest.approx([0.35, 0.35])
