"""diffusers' own pipelines, with tiny random models.

Each function returns a pipeline and the arguments of a call with guidance. With `redraws`, it is
the pipeline that starts from an image or a video, and skips the first 2 of 5 steps.
"""

import diffusers
import torch

Euler = diffusers.FlowMatchEulerDiscreteScheduler
ROWS, HEIGHT, WIDTH, TEXT = 3, 32, 48, 6


def without(*names):
    return dict.fromkeys(("text_encoder", "tokenizer", *names))


def finished(pipe, dtype, redraws, **call):
    for model in filter(None, (pipe.transformer, pipe.vae)):
        model.eval().to(dtype)
    pipe.set_progress_bar_config(disable=True)
    call = {k: torch.randn(ROWS, *v).to(dtype) if type(v) is tuple else v for k, v in call.items()}
    call |= {"height": HEIGHT, "width": WIDTH, "num_inference_steps": 5, "output_type": "latent"}
    return pipe, call | ({"strength": 0.6} if redraws else {})


def image(redraws):
    return {"image": torch.rand(ROWS, 3, HEIGHT, WIDTH)} if redraws else {}


def image_vae():
    return diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[2] * 4,
        norm_num_groups=1,
        shift_factor=0.1,
    )


def video_vae(kind):
    statistics = {"latents_mean": [0.0] * 4, "latents_std": [1.0] * 4}
    return kind(base_dim=2, z_dim=4, dim_mult=[1] * 4, num_res_blocks=1, **statistics)


def sd3(dtype, redraws=False):
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=4,
        out_channels=4,
        num_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=TEXT,
        caption_projection_dim=32,
        pooled_projection_dim=5,
    )
    missing = without("text_encoder_2", "tokenizer_2", "text_encoder_3", "tokenizer_3")
    kind = getattr(diffusers, f"StableDiffusion3{'Img2Img' * redraws}Pipeline")
    pipe = kind(transformer, Euler(shift=3.0), image_vae() if redraws else None, **missing)
    prompts = {"prompt_embeds": (3, TEXT), "pooled_prompt_embeds": (5,)}
    prompts |= {f"negative_{name}": shape for name, shape in prompts.items()}
    return finished(pipe, dtype, redraws, guidance_scale=4.5, **prompts, **image(redraws))


def flux(dtype, redraws=False):
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=TEXT,
        pooled_projection_dim=5,
        guidance_embeds=True,
        axes_dims_rope=(4, 4, 8),
    )
    pipe = getattr(diffusers, f"Flux{'Img2Img' * redraws}Pipeline")(
        scheduler=Euler(use_dynamic_shifting=True),
        transformer=transformer,
        vae=image_vae() if redraws else None,
        **without("text_encoder_2", "tokenizer_2"),
    )
    prompts = {"prompt_embeds": (3, TEXT), "pooled_prompt_embeds": (5,)}
    return finished(pipe, dtype, redraws, guidance_scale=3.5, **prompts, **image(redraws))


def qwen_image(dtype, redraws=False):
    transformer = diffusers.QwenImageTransformer2DModel(
        in_channels=16,
        out_channels=4,
        num_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=TEXT,
        axes_dims_rope=(4, 4, 8),
    )
    pipe = getattr(diffusers, f"QwenImage{'Img2Img' * redraws}Pipeline")(
        scheduler=Euler(use_dynamic_shifting=True, shift_terminal=0.02),
        transformer=transformer,
        vae=video_vae(diffusers.AutoencoderKLQwenImage) if redraws else None,
        **without(),
    )
    mask = torch.ones(ROWS, 3, dtype=torch.int64)
    prompts = {"prompt_embeds": (3, TEXT), "prompt_embeds_mask": mask.tril()}
    prompts |= {"negative_prompt_embeds": (3, TEXT), "negative_prompt_embeds_mask": mask}
    return finished(pipe, dtype, redraws, true_cfg_scale=4.0, **prompts, **image(redraws))


def wan(dtype, redraws=False):
    transformer = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        in_channels=4,
        out_channels=4,
        text_dim=TEXT,
        freq_dim=8,
        ffn_dim=8,
        num_layers=1,
    )
    pipe = getattr(diffusers, f"Wan{'VideoToVideo' * redraws}Pipeline")(
        scheduler=Euler(shift=3.0),
        transformer=transformer,
        vae=video_vae(diffusers.AutoencoderKLWan) if redraws else None,
        **without(),
    )
    start = {"video": torch.rand(ROWS, 5, 3, HEIGHT, WIDTH)} if redraws else {"num_frames": 5}
    prompts = {"prompt_embeds": (3, TEXT), "negative_prompt_embeds": (3, TEXT)}
    pipe, call = finished(pipe, dtype, redraws, guidance_scale=5.0, **prompts, **start)
    if redraws:
        pipe.vae.float()  # Wan's is always loaded so.
    return pipe, call
