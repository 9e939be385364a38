"""The names of Transformer Engine's compiled module that its callers import for themselves."""

from compat.transformer_engine.pytorch.constants import DType
from compat.transformer_engine.pytorch.optimizers import (
    multi_tensor_l2norm,
    multi_tensor_scale,
    multi_tensor_scale_tensor,
    multi_tensor_unscale_l2norm,
)

__all__ = [
    "DType",
    "multi_tensor_l2norm",
    "multi_tensor_scale",
    "multi_tensor_scale_tensor",
    "multi_tensor_unscale_l2norm",
]
