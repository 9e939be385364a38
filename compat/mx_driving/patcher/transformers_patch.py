"""mx_driving's patches of transformers."""

from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = [
    "FlashAttention",
    "FlashAttentionVarlen",
    "QWen3VLNPU",
    "Qwen3RMSNorm",
    "Qwen3RoPE",
    "TransformersNPU",
]


class Qwen3RMSNorm(VendorsPatch, name="qwen3_rmsnorm"):
    """The group that swaps in the NPU's RMSNorm for Qwen3, and does nothing here."""


class Qwen3RoPE(VendorsPatch, name="qwen3_rope"):
    """The group that swaps in the NPU's rotary embedding for Qwen3, and does nothing here."""


class FlashAttention(VendorsPatch, name="flash_attention"):
    """The group that swaps in the NPU's attention, and does nothing here."""


class FlashAttentionVarlen(VendorsPatch, name="flash_attention_varlen"):
    """The group that swaps in the NPU's packed attention, and does nothing here."""


class TransformersNPU(VendorsPatch, name="transformers_npu"):
    """The group that swaps in the NPU's kernels for Qwen3, and does nothing here."""


class QWen3VLNPU(VendorsPatch, name="qwen3vl_npu"):
    """The group that swaps in the NPU's kernels for Qwen3-VL, and does nothing here."""
