"""mx_driving's patches of diffusers."""

from compat.mx_driving.patcher._vendors import VendorsPatch

__all__ = ["AttnProcessor2_0", "DiffusersNPU"]


class AttnProcessor2_0(VendorsPatch, name="attn_processor_2_0"):
    """The group that swaps in the NPU's attention processor, and does nothing here."""


class DiffusersNPU(VendorsPatch, name="diffusers_npu"):
    """The group that swaps in the NPU's kernels for diffusers, and does nothing here."""
