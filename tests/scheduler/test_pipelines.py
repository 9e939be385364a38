"""Stock pipelines, and the manual's recipes for them."""

import re
from pathlib import Path

import diffusers
import pytest
import torch

from compat.scheduler import FlowMatchSDEDiscreteScheduler as Scheduler

from .pipelines import ROWS, flux, qwen_image, sd3, wan, without

MANUAL = (Path(__file__).parents[2] / "docs" / "scheduler.md").read_text()
BLOCKS = re.findall(r"(?s)```python\n(.*?)```", MANUAL)
every_pipeline = pytest.mark.parametrize("build", [sd3, flux, qwen_image, wan])
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def swap(pipe, **settings):
    pipe.scheduler = Scheduler.from_config(pipe.scheduler.config, **settings)


def recorded(pipe, call, **options):
    with pipe.scheduler.record(**options) as recording:
        pipe(**call)
    return recording.rollout()


def assert_a_ratio_of_one(build, pipe, call, rollout):
    names = {"torch": torch}
    exec("\n".join(block for block in BLOCKS if block.startswith("def ")), names)
    for step in range(rollout.shape[1]):
        batch = rollout[:, step]
        replay = batch.replay(names[f"{build.__name__}_velocity"](pipe.transformer, batch, call))
        assert replay.log_prob.requires_grad
        assert torch.equal(replay.log_prob, batch.log_probs)
        # The rounding of a log-probability could hide a small change.
        assert torch.equal(replay.prev_sample_mean, batch.means)


@both_dtypes
@every_pipeline
def test_a_stock_pipeline_runs_reproducibly_and_without_noise_as_before(build, dtype):
    pipe, call = build(dtype)

    def generate(noise_seed):
        pipe.scheduler.generator = torch.Generator().manual_seed(noise_seed)
        return pipe(**call, generator=torch.Generator().manual_seed(0))[0]

    euler = generate(0)
    swap(pipe, noise_level=0)
    # In bfloat16 the parent rounds each product too.
    tolerance = 1e-5 if dtype == torch.float32 else 0.03 * euler.abs().max().item()
    torch.testing.assert_close(generate(0).float(), euler.float(), rtol=0, atol=tolerance)
    swap(pipe, noise_level=0.7)
    with pipe.scheduler.record() as recording:
        latents = generate(1)
    assert torch.equal(recording.rollout().next_latents[:, -1], latents)
    assert torch.equal(generate(1), latents)
    assert not torch.equal(generate(2), latents)


@pytest.mark.parametrize("redraws", [False, True], ids=["from_text", "from_an_image"])
@both_dtypes
@every_pipeline
def test_the_manuals_recipe_gives_a_ratio_of_exactly_one(backend, build, dtype, redraws):
    pipe, call = build(dtype, redraws)
    swap(pipe, sde_window=(0, 3), count_from_first_step=True, use_unipc_sigmas=build is wan)
    rollout = recorded(pipe, call, noisy_only=True, keep_means=True)
    assert rollout.step_indices.tolist() == [[2, 3, 4] if redraws else [0, 1, 2]] * ROWS
    assert_a_ratio_of_one(build, pipe, call, rollout)


@every_pipeline
def test_rows_with_their_own_windows_and_a_short_tail_are_replayed(build):
    pipe, call = build(torch.bfloat16)
    swap(pipe, sde_type="cps", sde_window=[(0, 1), (3, 4), (1, 2)])
    pipe.scheduler.register_to_config(dpm_solver="outside", tail_steps=2)
    rollout = recorded(pipe, call | {"num_inference_steps": 12}, keep_means=True)
    assert rollout.shape == (ROWS, 6)
    assert rollout.noisy.nonzero().tolist() == [[0, 0], [1, 3], [2, 1]]
    assert_a_ratio_of_one(build, pipe, call, rollout)


@pytest.mark.parametrize("build", [sd3, wan])  # Wan's sets no begin index.
def test_a_window_that_image_to_image_cuts_short_warns(build):
    pipe, call = build(torch.float32, redraws=True)
    swap(pipe, sde_window=(0, 3))
    with pytest.warns(UserWarning, match="sde_window .* step 2.*count_from_first_step=True"):
        assert recorded(pipe, call, noisy_only=True).step_indices.tolist() == [[2]] * ROWS


@every_pipeline
def test_image_to_image_refuses_a_short_tail(build):
    pipe, call = build(torch.float32, redraws=True)
    swap(pipe, sde_window=(0, 2), tail_steps=1)
    with pytest.raises(ValueError, match="tail_steps"):
        pipe(**call)


@pytest.mark.parametrize("strength", [0.2, 0.8])  # The first would leave no step at all.
def test_it_does_so_too_if_it_is_given_its_latents(strength):
    pipe, call = sd3(torch.float32, redraws=True)
    swap(pipe, sde_window=(1, 2), tail_steps=1)
    with pytest.raises(ValueError, match="tail_steps"):
        pipe(**call | {"strength": strength}, latents=torch.randn(ROWS, 4, 4, 6))


def test_wan_keeps_the_timesteps_of_its_own_scheduler():
    pipe, call = wan(torch.float32)
    pipe.scheduler = diffusers.UniPCMultistepScheduler(
        use_flow_sigmas=True, flow_shift=3.0, prediction_type="flow_prediction"
    )
    pipe(**call)
    before = pipe.scheduler.timesteps.tolist()
    swap(pipe, use_unipc_sigmas=True)
    assert recorded(pipe, call).timesteps[0].tolist() == before


def test_a_saved_pipeline_loads_with_the_scheduler_and_its_settings(tmp_path):
    pipe, _ = wan(torch.float32)
    swap(pipe, sde_type="cps")
    pipe.save_pretrained(tmp_path)
    loaded = type(pipe).from_pretrained(tmp_path, **without("vae")).scheduler
    assert (type(loaded), loaded.config.sde_type, loaded.shift) == (Scheduler, "cps", 3)


def test_the_manuals_training_step_runs(backend):
    setup, *steps = BLOCKS
    exec(setup, names := {})
    exec("\n".join(steps), names)
    assert names["ratio"].tolist() == [1, 1, 1, 1]
    assert not torch.equal(*[names[each].proj_out.weight for each in ("transformer", "reference")])
