"""The process in which the workload `megatron` builds and runs its models."""

import warnings
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import torch

import compat
from compat._bench.workloads import Unavailable, optional

_VOCABULARY, _HEAD_SIZE = 1024, 64


class Gpt(NamedTuple):
    """A model's options. `local` chooses Megatron's own layers."""

    layers: int = 2
    width: int = 512
    tokens: int = 1024
    dropout: float = 0.1
    llama: bool = False
    local: bool = False


def start(device: str) -> str | None:
    """Set Megatron up on one rank, or return the reason why it cannot be imported."""
    warnings.simplefilter("ignore")  # It warns of each optional package that it lacks.
    compat.install(["transformer_engine"], device=device)
    try:
        core = optional("megatron.core")
    except Unavailable as error:
        return str(error)
    store = torch.distributed.HashStore()  # type: ignore[attr-defined]
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    core.parallel_state.initialize_model_parallel()
    core.tensor_parallel.model_parallel_cuda_manual_seed(0)
    return None


def step(options: Gpt, threads: int) -> float:
    """Run a model forward and backward, and return its loss."""
    torch.set_num_threads(threads)
    model, text, mask = _prepared(options)
    model.zero_grad()
    loss = model(text[:, :-1], None, mask, labels=text[:, 1:]).mean()
    loss.backward()
    return float(loss.detach())


@lru_cache(maxsize=2)
def _prepared(options: Gpt) -> tuple[Any, torch.Tensor, torch.Tensor | None]:
    gpt = import_module("megatron.core.models.gpt")
    specs = import_module("megatron.core.models.gpt.gpt_layer_specs")
    llama = {
        "normalization": "RMSNorm",
        "gated_linear_unit": True,
        "activation_func": torch.nn.functional.silu,
        "add_bias_linear": False,
    }
    config = import_module("megatron.core.transformer").TransformerConfig(
        num_layers=options.layers,
        hidden_size=options.width,
        num_attention_heads=options.width // _HEAD_SIZE,
        hidden_dropout=options.dropout,
        attention_dropout=options.dropout,
        **(llama if options.llama else {}),
    )
    spec, mask = specs.get_gpt_layer_with_transformer_engine_spec(), None
    if options.local:
        spec = specs.get_gpt_layer_local_spec(normalization=config.normalization)
        mask = torch.ones(1, 1, options.tokens, options.tokens, dtype=torch.bool).triu(1).cuda()
    model = gpt.GPTModel(config, spec, _VOCABULARY, options.tokens, position_embedding_type="rope")
    generator = torch.Generator().manual_seed(0)
    text = torch.randint(_VOCABULARY, (1, options.tokens + 1), generator=generator)
    return model.cuda(), text.cuda(), mask
