"""Swaps Transformer Engine's layers into a tiny Llama, and trains it in bf16 and under each recipe.

Run `python examples/llama_fp8.py`. It needs transformers.
"""

import argparse
import copy
from pathlib import Path
from unittest.mock import patch

import torch
from matplotlib.figure import Figure
from rich.progress import track
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama

import compat
import compat.transformer_engine.pytorch as te
from compat.rotary import apply_rotary_pos_emb
from compat.transformer_engine.common import recipe

WORDS = 32
RECIPES = {
    "bf16": None,
    "delayed scaling": recipe.DelayedScaling(amax_history_len=16),
    "current scaling": recipe.Float8CurrentScaling(),
    "MXFP8": recipe.MXFP8BlockScaling(),
}
fused_rotary = patch.object(modeling_llama, "apply_rotary_pos_emb", apply_rotary_pos_emb)


def make_llama() -> LlamaForCausalLM:
    sizes = {"hidden_size": 64, "intermediate_size": 176, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=WORDS, use_cache=False, **sizes, **heads))


def swap_layers(llama: LlamaForCausalLM) -> LlamaForCausalLM:
    """A copy with the same weights, in Transformer Engine's layers."""
    model, config = copy.deepcopy(llama), llama.config
    placed = {"device": llama.device, "params_dtype": llama.dtype}
    for layer in model.model.layers:
        for name in ("q_proj", "k_proj", "v_proj", "o_proj"):
            old = getattr(layer.self_attn, name)
            new = te.Linear(old.in_features, old.out_features, bias=False, **placed)
            new.load_state_dict(old.state_dict())
            setattr(layer.self_attn, name, new)
        norm = te.RMSNorm(config.hidden_size, config.rms_norm_eps, **placed)
        norm.load_state_dict(layer.input_layernorm.state_dict())
        mlp = te.LayerNormMLP(
            config.hidden_size,
            config.intermediate_size,
            config.rms_norm_eps,
            bias=False,
            normalization="RMSNorm",
            activation="swiglu",
            **placed,
        )
        weights = {
            "layer_norm_weight": layer.post_attention_layernorm.weight,
            "fc1_weight": torch.cat([layer.mlp.gate_proj.weight, layer.mlp.up_proj.weight]),
            "fc2_weight": layer.mlp.down_proj.weight,
        }
        mlp.load_state_dict(weights)
        layer.input_layernorm, layer.post_attention_layernorm, layer.mlp = norm, nn.Identity(), mlp
    return model


def make_batch(generator: torch.Generator, rows: int = 16, length: int = 24) -> Tensor:
    """Each row counts upwards from a random word, in a random stride."""
    start, stride = torch.randint(WORDS, (2, rows, 1), generator=generator)
    return (start + (1 + stride % 6) * torch.arange(length)) % WORDS


def train(model: LlamaForCausalLM, name: str, steps: int) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    generator, losses = torch.Generator().manual_seed(0), []
    for _ in track(range(steps), name, transient=True):
        words = make_batch(generator).to(model.device)
        fp8 = te.autocast(enabled=RECIPES[name] is not None, recipe=RECIPES[name])
        with torch.autocast(model.device.type, torch.bfloat16), fp8, fused_rotary:
            loss = model(words, labels=words).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main(steps: int, plot: Path) -> tuple[float, dict[str, list[float]]]:
    torch.manual_seed(0)
    llama = make_llama().to(compat.device())
    words = make_batch(torch.Generator().manual_seed(1)).to(llama.device)
    expected = llama(words).logits
    with fused_rotary:
        error = (swap_layers(llama)(words).logits - expected).abs().max().item()
    print(f"In float32 the logits, of size {expected.abs().max():.2f}, differ by {error:.1e}")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, curves = figure.subplots(), {}
    for name in RECIPES:
        curves[name] = losses = train(swap_layers(llama), name, steps)
        print(f"{name}: loss {losses[0]:.3f} to {losses[-1]:.3f}")
        axes.plot(losses, label=name, linewidth=1)
    axes.set(xlabel="step", ylabel="loss", yscale="log", title="A tiny Llama, in bf16 and FP8")
    axes.legend()
    figure.savefig(plot)
    print(f"Drew {plot}")
    return error, curves


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a tiny Llama in bf16 and in FP8.")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--plot", type=Path, default=Path("llama_fp8.png"))
    arguments = parser.parse_args()
    if arguments.steps < 1 or not arguments.plot.parent.is_dir():
        parser.error("--steps must be at least 1, and --plot must be in a folder that exists")
    main(arguments.steps, arguments.plot)
