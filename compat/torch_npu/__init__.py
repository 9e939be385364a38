"""The fused functions of torch_npu that ported models call, on any device.

They keep the vendor's defaults and results, and autocast changes none of their dtypes. Importing
this patches nothing in torch. Under `compat run --device cpu` or `cuda`, a program's
`import torch_npu` has these names.
"""

from compat.torch_npu import optim
from compat.torch_npu._activations import (
    fast_gelu,
    npu_fast_gelu,
    npu_geglu,
    npu_gelu,
    npu_scaled_masked_softmax,
    npu_silu,
    npu_swiglu,
)
from compat.torch_npu._attention import (
    npu_fusion_attention,
    npu_fusion_attention_grad,
    npu_rotary_mul,
)
from compat.torch_npu._experts import (
    npu_grouped_matmul,
    npu_moe_token_permute,
    npu_moe_token_unpermute,
)
from compat.torch_npu._layouts import npu_bmmV2, npu_confusion_transpose, npu_format_cast
from compat.torch_npu._norms import (
    npu_add_layer_norm,
    npu_add_rms_norm,
    npu_gemma_rms_norm,
    npu_rms_norm,
)

__all__ = [
    "fast_gelu",
    "npu_add_layer_norm",
    "npu_add_rms_norm",
    "npu_bmmV2",
    "npu_confusion_transpose",
    "npu_fast_gelu",
    "npu_format_cast",
    "npu_fusion_attention",
    "npu_fusion_attention_grad",
    "npu_geglu",
    "npu_gelu",
    "npu_gemma_rms_norm",
    "npu_grouped_matmul",
    "npu_moe_token_permute",
    "npu_moe_token_unpermute",
    "npu_rms_norm",
    "npu_rotary_mul",
    "npu_scaled_masked_softmax",
    "npu_silu",
    "npu_swiglu",
    "optim",
]
