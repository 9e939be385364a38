"""The names of xformers' FlashAttention kernels, which `op` takes."""

from compat.xformers.ops.fmha.common import AttentionBwOpBase, AttentionFwOpBase

__all__ = ["BwOp", "FwOp"]


class FwOp(AttentionFwOpBase):
    """The name of the forward kernel."""

    NAME = "fa2F"


class BwOp(AttentionBwOpBase):
    """The name of the backward kernel."""

    NAME = "fa2B"
