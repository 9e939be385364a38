"""Optimizers that work in float32 on weights of any dtype, and functions over lists of tensors."""

from compat.transformer_engine.pytorch.optimizers._kernels import (
    multi_tensor_l2norm,
    multi_tensor_scale,
    multi_tensor_scale_tensor,
    multi_tensor_unscale_l2norm,
)
from compat.transformer_engine.pytorch.optimizers.fused_adam import FusedAdam
from compat.transformer_engine.pytorch.optimizers.fused_sgd import FusedSGD
from compat.transformer_engine.pytorch.optimizers.multi_tensor_apply import (
    MultiTensorApply,
    multi_tensor_applier,
)

__all__ = [
    "FusedAdam",
    "FusedSGD",
    "MultiTensorApply",
    "multi_tensor_applier",
    "multi_tensor_l2norm",
    "multi_tensor_scale",
    "multi_tensor_scale_tensor",
    "multi_tensor_unscale_l2norm",
]
