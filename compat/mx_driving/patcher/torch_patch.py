"""mx_driving's patches of torch."""

from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = ["BatchMatmul", "NpuFusedAdamwStep", "TensorIndex"]


class TensorIndex(VendorsPatch, name="tensor_index", legacy_name="index"):
    """The group that swaps in the NPU's indexing by a mask, and does nothing here."""


class BatchMatmul(VendorsPatch, name="batch_matmul"):
    """The group that swaps in the NPU's product of small matrices, and does nothing here."""


class NpuFusedAdamwStep(VendorsPatch, name="npu_fused_adamw_step"):
    """The group that swaps in the NPU's step of AdamW, and does nothing here."""
