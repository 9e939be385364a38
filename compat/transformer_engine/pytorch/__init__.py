"""Transformer Engine's PyTorch API: linear layers, norms, attention and FP8 `autocast`.

These names are not offered, and are placeholders:

A layer: `FusedMLAQUpProjRopeQuant`.

Quantised tensors: `QuantizedTensor`, `Float8Tensor`, `Float8BlockwiseQTensor`, `MXFP8Tensor`,
`NVFP4Tensor`, `HybridQuantizedTensor` and `IdentityTensor`, and each of them with the suffix
`Storage`.

Quantisers: `Quantizer`, `Float8Quantizer`, `Float8CurrentScalingQuantizer`, `Float8BlockQuantizer`,
`MXFP8Quantizer`, `NVFP4Quantizer`, `HybridQuantizer`, `IdentityQuantizer`, `QuantizerRequest`,
`QuantizerRole` and `DelayedScalingRequest`.

Tools: `ManualOffloadSynchronizer` and `make_graphed_callables`.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names
from compat.transformer_engine.pytorch import (
    attention,
    constants,
    distributed,
    fp8,
    module,
    ops,
    optimizers,
    quantization,
    utils,
)
from compat.transformer_engine.pytorch.attention import (
    DotProductAttention,
    InferenceParams,
    MultiheadAttention,
    RotaryPositionEmbedding,
)
from compat.transformer_engine.pytorch.constants import CPLoadBalancingStrategy, DType
from compat.transformer_engine.pytorch.cpu_offload import get_cpu_offload_context
from compat.transformer_engine.pytorch.cross_entropy import parallel_cross_entropy
from compat.transformer_engine.pytorch.distributed import CudaRNGStatesTracker, checkpoint
from compat.transformer_engine.pytorch.export import onnx_export
from compat.transformer_engine.pytorch.module import (
    Fp8Padding,
    Fp8Unpadding,
    GroupedLinear,
    LayerNorm,
    LayerNormLinear,
    LayerNormMLP,
    Linear,
    RMSNorm,
)
from compat.transformer_engine.pytorch.module.base import (
    UserBufferQuantizationMode,
    destroy_ub,
    initialize_ub,
)
from compat.transformer_engine.pytorch.permutation import (
    moe_permute,
    moe_permute_and_pad_with_probs,
    moe_permute_with_probs,
    moe_sort_chunks_by_index,
    moe_sort_chunks_by_index_with_probs,
    moe_unpermute,
)
from compat.transformer_engine.pytorch.quantization import (
    autocast,
    fp8_autocast,
    fp8_model_init,
    get_default_recipe,
    is_fp8_available,
    is_fp8_block_scaling_available,
    is_mxfp8_available,
    is_nvfp4_available,
    quantized_model_init,
)
from compat.transformer_engine.pytorch.transformer import TransformerLayer
from compat.transformer_engine.pytorch.utils import is_bf16_available

__all__ = [
    "CPLoadBalancingStrategy",
    "CudaRNGStatesTracker",
    "DType",
    "DotProductAttention",
    "Fp8Padding",
    "Fp8Unpadding",
    "GroupedLinear",
    "InferenceParams",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "MultiheadAttention",
    "RMSNorm",
    "RotaryPositionEmbedding",
    "TransformerLayer",
    "UserBufferQuantizationMode",
    "attention",
    "autocast",
    "checkpoint",
    "constants",
    "destroy_ub",
    "distributed",
    "fp8",
    "fp8_autocast",
    "fp8_model_init",
    "get_cpu_offload_context",
    "get_default_recipe",
    "initialize_ub",
    "is_bf16_available",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "module",
    "moe_permute",
    "moe_permute_and_pad_with_probs",
    "moe_permute_with_probs",
    "moe_sort_chunks_by_index",
    "moe_sort_chunks_by_index_with_probs",
    "moe_unpermute",
    "onnx_export",
    "ops",
    "optimizers",
    "parallel_cross_entropy",
    "quantization",
    "quantized_model_init",
    "utils",
]


__getattr__ = missing_names(
    __name__,
    """
    Float8BlockQuantizer Float8BlockwiseQTensor Float8CurrentScalingQuantizer
    Float8Quantizer Float8Tensor FusedMLAQUpProjRopeQuant
    MXFP8Quantizer MXFP8Tensor ManualOffloadSynchronizer NVFP4Quantizer NVFP4Tensor QuantizedTensor
    QuantizedTensorStorage Quantizer make_graphed_callables DelayedScalingRequest
    Float8BlockwiseQTensorStorage Float8TensorStorage HybridQuantizedTensor
    HybridQuantizedTensorStorage HybridQuantizer IdentityQuantizer IdentityTensor
    IdentityTensorStorage MXFP8TensorStorage NVFP4TensorStorage QuantizerRequest QuantizerRole
    """,
)
