"""The runs of `train.py`, by name."""

import torch
from gpt import Scenario

LLAMA = {
    "normalization": "RMSNorm",
    "gated_linear_unit": True,
    "activation_func": torch.nn.functional.silu,
    "add_bias_linear": False,
    "num_query_groups": 2,
}
EXPERTS = LLAMA | {
    "num_moe_experts": 4,
    "moe_ffn_hidden_size": 64,
    "moe_aux_loss_coeff": 0.01,
    "moe_token_dispatcher_type": "alltoall",
}
GROUPED = EXPERTS | {"moe_grouped_gemm": True}
LATENT = {
    "multi_latent_attention": True,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_head_dim": 16,
    "qk_pos_emb_head_dim": 8,
    "v_head_dim": 16,
    "qk_layernorm": True,
    "add_bias_linear": False,
}
FUSED = {
    "gradient_accumulation_fusion": True,
    "apply_rope_fusion": True,
    "bias_dropout_fusion": True,
    "cross_entropy_loss_fusion": True,
    "cross_entropy_fusion_impl": "te",
}
BF16 = {"bf16": True}
DROPOUT = {"hidden_dropout": 0.1, "attention_dropout": 0.1}
RECOMPUTED = {"recompute_granularity": "full", "recompute_method": "uniform"}
RECOMPUTED["recompute_num_layers"] = 1
DISTRIBUTED = {"use_distributed_optimizer": True}
PRECISION_AWARE = DISTRIBUTED | {"use_precision_aware_optimizer": True}
TE_TRACKER = {"te_rng_tracker": True}
TENSOR = {"tensor_model_parallel_size": 2}
SEQUENCE = TENSOR | {"sequence_parallel": True}
PIPELINE = {"pipeline_model_parallel_size": 2}
CONTEXT = {"context_parallel_size": 2}
EXPERT = {"expert_model_parallel_size": 2}


def fp8(recipe):
    return BF16 | {"fp8": "hybrid", "fp8_recipe": recipe, "fp8_amax_history_len": 4}


def selective(*modules):
    return {"recompute_granularity": "selective", "recompute_modules": list(modules)}


RECIPES = ["delayed", "tensorwise", "mxfp8", "blockwise"]
ONE_RANK = {
    "local": Scenario(local=True),
    "local_llama": Scenario(LLAMA, local=True),
    "local_experts": Scenario(EXPERTS, local=True),
    "local_packed": Scenario(local=True, packed=True),
    "local_latent": Scenario(LATENT, local=True),
    "local_bf16": Scenario(BF16, local=True),
    "local_sgd": Scenario(optimizer={"optimizer": "sgd", "lr": 0.1}, local=True),
    "dense": Scenario(),
    "llama": Scenario(LLAMA),
    "fused_qkv": Scenario(LLAMA | FUSED | {"fused_single_qkv_rope": True}),
    "fused": Scenario(FUSED),
    "operations": Scenario(LLAMA, spec={"use_te_op_fuser": True}),
    "packed": Scenario(packed=True),
    "packed_fused": Scenario(FUSED, packed=True),
    "latent": Scenario(LATENT),
    "experts": Scenario(EXPERTS),
    "grouped": Scenario(GROUPED),
    "grouped_fused": Scenario(
        GROUPED | FUSED | {"moe_permute_fusion": True, "moe_router_fusion": True}
    ),
    "sgd": Scenario(optimizer={"optimizer": "sgd", "lr": 0.1}),
    "recomputed": Scenario(RECOMPUTED),
    "selective": Scenario(GROUPED | selective("core_attn", "layernorm", "moe_act")),
    "offloaded": Scenario({"cpu_offloading": True, "cpu_offloading_num_layers": 1}),
    "distributed_optimizer": Scenario(optimizer=DISTRIBUTED),
    "bf16": Scenario(BF16),
    "fp16": Scenario({"fp16": True}, {"loss_scale": 128.0}),
    "fused_softmax": Scenario(BF16 | {"masked_softmax_fusion": True}, local=True),
    "precision_aware": Scenario(BF16, PRECISION_AWARE),
    "dropout": Scenario(DROPOUT),
    "dropout_recomputed": Scenario(DROPOUT | RECOMPUTED),
    "te_tracker": Scenario(DROPOUT, tracker=TE_TRACKER),
    "te_tracker_recomputed": Scenario(DROPOUT | RECOMPUTED, tracker=TE_TRACKER),
    **{recipe: Scenario(fp8(recipe)) for recipe in RECIPES},
    **{f"{recipe}_grouped": Scenario(GROUPED | fp8(recipe)) for recipe in RECIPES},
    "delayed_dropout": Scenario(fp8("delayed") | DROPOUT),
    "delayed_recomputed": Scenario(fp8("delayed") | DROPOUT | RECOMPUTED),
    "tensorwise_selective": Scenario(fp8("tensorwise") | selective("layernorm", "mlp")),
    "delayed_latent": Scenario(LATENT | fp8("delayed")),
    "delayed_latent_selective": Scenario(LATENT | fp8("delayed") | selective("mla_up_proj")),
    "fp8_param": Scenario(fp8("tensorwise") | {"fp8_param": True}, DISTRIBUTED),
    "fp4": Scenario(BF16 | {"fp4": "e2m1"}),
    "fp8_attention": Scenario(fp8("delayed") | {"fp8_dot_product_attention": True}),
    "no_fp8_wgrad": Scenario(fp8("delayed") | {"fp8_wgrad": False}),
    "custom_recipe": Scenario(fp8("custom") | {"fp8_quantizer_factory": "builtins.print"}),
    "latent_fused": Scenario(LATENT | {"apply_rope_fusion": True}),
    "offloaded_optimizer": Scenario(BF16, PRECISION_AWARE | {"optimizer_cpu_offload": True}),
    # It stays last, since it leaves Megatron in the middle of a capture.
    "graphs": Scenario({"cuda_graph_impl": "local"}, tracker=TE_TRACKER),
}
TWO_RANKS = {
    "data": Scenario(optimizer=DISTRIBUTED),
    "tensor": Scenario(TENSOR),
    "sequence": Scenario(SEQUENCE | FUSED),
    "sequence_experts": Scenario(SEQUENCE | GROUPED),
    "pipeline": Scenario(PIPELINE | {"deallocate_pipeline_outputs": True}),
    "context": Scenario(CONTEXT),
    "context_packed": Scenario(CONTEXT | FUSED, packed=True),
    "expert": Scenario(GROUPED | EXPERT),
    "tensor_delayed": Scenario(SEQUENCE | fp8("delayed")),
    "expert_delayed": Scenario(GROUPED | EXPERT | fp8("delayed")),
    "data_precision_aware": Scenario(BF16, PRECISION_AWARE),
    "shards": Scenario(TENSOR, own_initialization=True),
    "saved_data": Scenario(optimizer=DISTRIBUTED),
    "saved_tensor": Scenario(TENSOR),
    "saved_expert_delayed": Scenario(GROUPED | EXPERT | fp8("delayed")),
    "saved_precision_aware": Scenario(BF16, PRECISION_AWARE),
    "saved_by_bucket": Scenario(BF16, PRECISION_AWARE, sharding="dp_reshardable"),
}
# These save a checkpoint half way, from which a new model of the other scenario goes on.
RESUMED = {
    "saved_data": "data",
    "saved_tensor": "pipeline",
    "saved_expert_delayed": "expert_delayed",
    "saved_precision_aware": "data_precision_aware",
    "saved_by_bucket": "saved_by_bucket",
}
SCENARIOS = ONE_RANK | TWO_RANKS
GROUPS = {"one_rank": list(ONE_RANK), "two_ranks": list(TWO_RANKS)}
