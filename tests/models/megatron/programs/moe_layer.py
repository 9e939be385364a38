"""Runs Megatron's MoE layer on Transformer Engine's fused parts, and on its own unfused ones.

It writes each case's relative differences, as JSON, to the file that it is given.
"""

import json
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.fp8_utils import get_fp8_context
from megatron.core.models.gpt.moe_module_specs import get_moe_module_spec
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.spec_utils import build_module

import compat

EXPERTS = 8
LAYER = {
    "num_layers": 1,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_moe_experts": EXPERTS,
    "moe_ffn_hidden_size": 48,
    "moe_token_dispatcher_type": "alltoall",
    "moe_aux_loss_coeff": 1.0,
    "gated_linear_unit": True,
    "activation_func": torch.nn.functional.silu,
    "add_bias_linear": False,
    "init_method_std": 0.2,
}
FUSED = {"moe_grouped_gemm": True, "moe_permute_fusion": True, "moe_router_fusion": True}
DEEPSEEK = {
    "moe_router_score_function": "sigmoid",
    "moe_router_enable_expert_bias": True,
    "moe_router_topk": 4,
    "moe_router_num_groups": 4,
    "moe_router_group_topk": 2,
    "moe_router_topk_scaling_factor": 2.5,
    "moe_router_load_balancing_type": "seq_aux_loss",
    "moe_shared_expert_intermediate_size": 32,
}
# The options of both layers, and those of the fused one alone.
CASES = {
    "plain": ({}, {}),
    "gathered": ({"moe_token_dispatcher_type": "allgather"}, {}),
    "switch": ({"moe_router_topk": 1, "moe_router_pre_softmax": True, "add_bias_linear": True}, {}),
    "deepseek": (DEEPSEEK, {}),
    "dropping": ({"moe_expert_capacity_factor": 0.6}, {}),
    "padded": ({"moe_expert_capacity_factor": 1.0, "moe_pad_expert_input_to_capacity": True}, {}),
    "late_gradients": ({}, {"gradient_accumulation_fusion": True, "delay_wgrad_compute": True}),
    "fp8_delayed": ({}, {"fp8": "hybrid", "fp8_amax_history_len": 2}),
    "fp8_tensorwise": ({}, {"fp8": "e4m3", "fp8_recipe": "tensorwise"}),
    "fp8_mxfp8": ({}, {"fp8": "e4m3", "fp8_recipe": "mxfp8"}),
    "fp8_blockwise": ({}, {"fp8": "e4m3", "fp8_recipe": "blockwise"}),
    "fp8_padded_map": ({}, {"fp8": "e4m3", "moe_router_padding_for_quantization": True}),
}
# A new fused layer loads the checkpoint of the unfused one, or in FP8 that of the fused one.
RESUMED = ("plain", "fp8_delayed")


def build(options, fused):
    delayed = options.pop("delay_wgrad_compute", False)  # The config allows it only with pipelines.
    config = TransformerConfig(**LAYER | options | (FUSED if fused else {}))
    config.delay_wgrad_compute = delayed
    # Megatron's own experts cannot train with biases, so those get a `Linear` each.
    spec = get_moe_module_spec(fused or config.add_bias_linear, EXPERTS, moe_grouped_gemm=fused)
    layer = build_module(spec, config=config).cuda()
    layer.set_layer_number(1)
    return layer


def shards_of(layer):
    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    return layer.sharded_state_dict(metadata={"dp_cp_group": group})


def restore(layer, source, strict):
    """Goes through a distributed checkpoint, whose keys are the same for both kinds of layer."""
    with tempfile.TemporaryDirectory() as folder:
        dist_checkpointing.save(shards_of(source), folder)
        shards = {
            key: each for key, each in shards_of(layer).items() if strict or "_extra" not in key
        }
        layer.load_state_dict(dist_checkpointing.load(shards, folder), strict=strict)


def in_order(layer):
    """The parameters in an order that is the same for both kinds of layer. The router's is last."""
    named = dict(layer.named_parameters())
    kinds = ("router", "shared", "fc2", "bias")
    return [named[name] for name in sorted(named, key=lambda name: [k in name for k in kinds])]


def step(layer, x):
    """The output, the input's gradient, the router's and the experts'."""
    x, config = x.clone().requires_grad_(), layer.config
    for parameter in layer.parameters():
        parameter.grad, parameter.main_grad = None, torch.zeros_like(parameter)
    for module in layer.modules():  # As Megatron's schedules do before each batch.
        module.is_first_microbatch = True
    with get_fp8_context(config) if config.fp8 else nullcontext():
        y, _ = layer(x)
    y.sin().sum().backward()
    if config.delay_wgrad_compute:
        layer.backward_dw()
    *experts, router = (p.main_grad if p.grad is None else p.grad for p in in_order(layer))
    return y.detach(), x.grad, router, torch.cat([each.flatten() for each in experts])


def gaps(actual, expected):
    return [float((a - b).norm() / b.norm()) for a, b in zip(actual, expected, strict=True)]


def compare(name):
    shared, own = CASES[name]
    local, fused = build(dict(shared), False), build(shared | own, True)
    for theirs, ours in zip(in_order(local), in_order(fused), strict=True):
        ours.data.copy_(theirs.data.normal_(std=0.2))
    if local.router.expert_bias is not None:
        fused.router.expert_bias.copy_(local.router.expert_bias.normal_(std=0.1))
    x, result = torch.randn(12, 2, 32, device="cuda"), {}
    step(fused, x)  # Delayed scaling learns its scales.
    if name in RESUMED:
        resumed = build(shared | own, True)
        restore(resumed, fused if own else local, strict=bool(own))
    with compat.trace() as trace:
        actual = step(fused, x)
    if name in RESUMED:
        result["from_resumed"] = gaps(actual, step(resumed, x))
    result["ops"] = sorted({call.op for call in trace.calls})
    return result | {"from_local": gaps(actual, step(local, x))}


if __name__ == "__main__":
    torch.compiler.set_stance("force_eager")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    torch.manual_seed(0)
    tensor_parallel.model_parallel_cuda_manual_seed(1)
    results = {name: compare(name) for name in CASES}
    Path(sys.argv[1]).write_text(json.dumps(results))
    dist.destroy_process_group()
