"""diffusers' own pipelines, with tiny random transformers."""

import re
from pathlib import Path

import diffusers
import pytest
import torch

from compat.scheduler import FlowMatchSDEDiscreteScheduler as Scheduler

Euler = diffusers.FlowMatchEulerDiscreteScheduler


def without(*names):
    return dict.fromkeys(("vae", "text_encoder", "tokenizer", *names))


def sd3(dtype):
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=4,
        out_channels=4,
        num_layers=1,
        attention_head_dim=4,
        num_attention_heads=2,
        joint_attention_dim=6,
        caption_projection_dim=8,
        pooled_projection_dim=5,
    )
    missing = without("text_encoder_2", "tokenizer_2", "text_encoder_3", "tokenizer_3")
    pipe = diffusers.StableDiffusion3Pipeline(transformer.to(dtype), Euler(shift=3.0), **missing)
    prompts = {"prompt_embeds": (2, 3, 6), "pooled_prompt_embeds": (2, 5)}
    return pipe, prompts | {f"negative_{name}": shape for name, shape in prompts.items()}, {}


def flux(dtype):
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=6,
        pooled_projection_dim=5,
        axes_dims_rope=(2, 2, 4),
    )
    pipe = diffusers.FluxPipeline(
        scheduler=Euler(use_dynamic_shifting=True),
        transformer=transformer.to(dtype),
        **without("text_encoder_2", "tokenizer_2"),
    )
    return pipe, {"prompt_embeds": (2, 3, 6), "pooled_prompt_embeds": (2, 5)}, {}


def wan(dtype):
    transformer = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        in_channels=4,
        out_channels=4,
        text_dim=6,
        freq_dim=8,
        ffn_dim=8,
        num_layers=1,
    )
    pipe = diffusers.WanPipeline(
        scheduler=Euler(shift=3.0), transformer=transformer.to(dtype), **without()
    )
    prompts = {"prompt_embeds": (2, 3, 6), "negative_prompt_embeds": (2, 3, 6)}
    return pipe, prompts, {"num_frames": 5}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("build", [sd3, flux, wan])
def test_a_stock_pipeline_runs_reproducibly_and_is_replayed(backend, build, dtype):
    pipe, prompts, arguments = build(dtype)
    pipe.set_progress_bar_config(disable=True)
    arguments |= {name: torch.randn(shape).to(dtype) for name, shape in prompts.items()}

    def generate(noise_seed):
        pipe.scheduler.generator = torch.Generator().manual_seed(noise_seed)
        start = torch.Generator().manual_seed(0)
        sizes = {"height": 32, "width": 32, "num_inference_steps": 4}
        return pipe(**arguments, **sizes, generator=start, output_type="latent")[0]

    euler = generate(0)
    pipe.scheduler = Scheduler.from_config(pipe.scheduler.config, noise_level=0)
    # In bfloat16 the parent rounds each product too.
    tolerance = 1e-5 if dtype == torch.float32 else 0.03 * euler.abs().max().item()
    torch.testing.assert_close(generate(0).float(), euler.float(), rtol=0, atol=tolerance)

    pipe.scheduler = Scheduler.from_config(pipe.scheduler.config, noise_level=0.7)
    outputs, step = [], pipe.scheduler.step
    pipe.scheduler.step = lambda v, *args, **kwargs: outputs.append(v) or step(v, *args, **kwargs)
    with pipe.scheduler.record() as recording:
        latents = generate(1)
    rollout = recording.rollout()
    assert torch.equal(rollout.next_latents[:, -1], latents)
    for index, v in enumerate(outputs):
        assert torch.equal(rollout[:, index].replay(v).log_prob, rollout.log_probs[:, index])
    assert torch.equal(generate(1), latents)
    assert not torch.equal(generate(2), latents)


def test_a_saved_pipeline_loads_with_the_scheduler_and_its_settings(tmp_path):
    pipe, *_ = wan(torch.float32)
    pipe.scheduler = Scheduler.from_config(pipe.scheduler.config, sde_type="cps")
    pipe.save_pretrained(tmp_path)
    loaded = type(pipe).from_pretrained(tmp_path, **without()).scheduler
    assert (type(loaded), loaded.config.sde_type, loaded.shift) == (Scheduler, "cps", 3)


def test_the_manuals_training_step_runs(backend):
    page = (Path(__file__).parents[2] / "docs" / "scheduler.md").read_text()
    setup, *steps = re.findall(r"(?s)```python\n(.*?)```", page)
    exec(setup, names := {})
    before = names["transformer"].proj_out.weight.clone()
    exec("\n".join(steps), names)
    assert names["ratio"].tolist() == [1, 1, 1, 1]
    assert not torch.equal(names["transformer"].proj_out.weight, before)
