"""The manifest of NVIDIA's Transformer Engine."""

import sys
from importlib import import_module

from compat.migration._libraries import Distribution, Hook, Manifest

# The layers that hold attention, linear layers and norms.
_BLOCKS = "MultiheadAttention TransformerLayer"
_LINEAR = f"Linear BasicLinear LayerNormLinear LayerNormMLP {_BLOCKS}"
# The layers that multiply in FP8, and the contexts that make them do so.
_FP8 = f"{_LINEAR} autocast fp8_autocast"
# With `cache_quantized_input`, these keep their input in FP8 for the backward pass.
_ACTIVATIONS = "*GLU *GELU *ReLU SiLU"
# Latent attention's default rotation, which calls `torch.device` with the number of a GPU.
_YARN = "megatron.core.models.common.embeddings.yarn_rotary_pos_embedding"
# Megatron-LM calls its `load` as it starts, which runs nvcc.
_KERNEL_BUILDER = "megatron.legacy.fused_kernels"
# In newer releases, it lists the only classes that Megatron will read from a checkpoint.
_SAFE_GLOBALS = "megatron.core.safe_globals"
_HYBRID_OPTIMIZER = "megatron.core.optimizer.cpu_offloading.hybrid_optimizer"
_LATENT_ROTATION = "megatron.core.fusions.fused_mla_yarn_rope_apply"
_OPTIONS = "compat.migration._run._megatron_options"


def _allow_numbered_devices() -> None:
    import_module("compat.migration._run._numbered_devices").allow_in(_YARN)


def _check_offloading() -> None:
    import_module(_OPTIONS).refuse_offloading_from_a_cpu(_HYBRID_OPTIMIZER)


def _check_latent_rotation() -> None:
    import_module(_OPTIONS).refuse_rotations_without_triton(_LATENT_ROTATION)


def _let_accelerate_use_fp8() -> None:
    """Keep accelerate from asking for an NVIDIA compute capability where `torch.cuda` is an NPU.

    It would fail on torch_npu's answer of `None`, or else train in float16.
    """
    names = vars(sys.modules["accelerate.state"])
    if suits_the_gpu := names.get("check_cuda_fp8_capability"):
        names["check_cuda_fp8_capability"] = lambda: (
            import_module("compat").device().type != "cuda" or suits_the_gpu()
        )


def _build_nothing_without_cuda() -> None:
    if import_module("torch.utils.cpp_extension").CUDA_HOME is None:
        vars(sys.modules[_KERNEL_BUILDER])["load"] = lambda args: None


def _allow_our_recipe() -> None:
    """Let Megatron unpickle our `DelayedScaling`, which it lists only under the original's path."""
    unpickler = getattr(import_module(_SAFE_GLOBALS), "SafeUnpickler", None)
    if unpickler is not None and hasattr(unpickler, "_SAFE_CLASSES"):
        unpickler._SAFE_CLASSES |= {("compat.transformer_engine.common.recipe", "DelayedScaling")}


MANIFEST = Manifest(
    name="transformer_engine",
    modules=["transformer_engine", "transformer_engine_torch"],
    distribution=Distribution("transformer_engine", "2.20.0"),
    ops={
        "activation": f"{_ACTIVATIONS} LayerNormMLP TransformerLayer",
        "attention": f"DotProductAttention {_BLOCKS}",
        "fp8_amax": f"{_FP8} {_ACTIVATIONS}",
        "fp8_dequantize": f"GroupedLinear {_ACTIVATIONS}",
        "fp8_matmul": _FP8,
        "fp8_quantize": f"GroupedLinear {_FP8} {_ACTIVATIONS}",
        "fp8_tile_quantize": f"GroupedLinear {_FP8}",
        "grouped_matmul": "GroupedLinear",
        "grouped_weight_gradient": "GroupedLinear",
        "layer_norm": f"LayerNorm LayerNormLinear LayerNormMLP {_BLOCKS}",
        "moe_balance_loss": "fused_moe_aux_loss",
        "moe_permute": "moe_*",
        "moe_route": "fused_topk_with_score_function",
        "moe_scores": "fused_compute_score_for_moe_aux_loss",
        "moe_unpermute": "moe_*",
        "mxfp8_quantize": f"GroupedLinear {_FP8}",
        "rms_norm": f"RMSNorm L2Normalization LayerNormLinear LayerNormMLP {_BLOCKS}",
        "rotary": f"apply_*rotary_pos_emb {_BLOCKS}",
        "weight_gradient": f"GroupedLinear {_LINEAR}",
    },
    after_import=[
        Hook(_YARN, _allow_numbered_devices),
        Hook("accelerate.state", _let_accelerate_use_fp8),
        Hook(_KERNEL_BUILDER, _build_nothing_without_cuda),
        Hook(_SAFE_GLOBALS, _allow_our_recipe),
        Hook(_HYBRID_OPTIMIZER, _check_offloading),
        Hook(_LATENT_ROTATION, _check_latent_rotation),
    ],
    dependents=["megatron", "nemo"],
    insisting_on_a_gpu=["megatron"],
    shared_state="the state of FP8's autocast",
    cost_of_moving=(
        "the original's fused matrix products, its attention and its overlap of communication are "
        "not used"
    ),
    loaded_with_package=["transformer_engine.pytorch"],
)
