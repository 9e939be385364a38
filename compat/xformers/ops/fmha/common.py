"""The classes by which programs ask for a kernel. compat picks its own, whichever they name."""

from typing import ClassVar

import torch

__all__ = ["AttentionBwOpBase", "AttentionFwOpBase", "AttentionOp", "AttentionOpBase"]


class AttentionOpBase:
    """The name of one of xformers' kernels."""

    NAME: ClassVar[str]
    SUPPORTED_DTYPES: ClassVar[set[torch.dtype]] = {torch.float16, torch.bfloat16, torch.float32}


class AttentionFwOpBase(AttentionOpBase):
    """The name of a kernel of the forward pass."""


class AttentionBwOpBase(AttentionOpBase):
    """The name of a kernel of the backward pass."""


AttentionOp = tuple[type[AttentionFwOpBase] | None, type[AttentionBwOpBase] | None]
