"""Transformer Engine's linear layers and norms, and the layers that join the two."""

from compat.transformer_engine.pytorch.module.fp8_padding import Fp8Padding
from compat.transformer_engine.pytorch.module.fp8_unpadding import Fp8Unpadding
from compat.transformer_engine.pytorch.module.grouped_linear import GroupedLinear
from compat.transformer_engine.pytorch.module.layernorm import LayerNorm
from compat.transformer_engine.pytorch.module.layernorm_linear import LayerNormLinear
from compat.transformer_engine.pytorch.module.layernorm_mlp import LayerNormMLP
from compat.transformer_engine.pytorch.module.linear import Linear
from compat.transformer_engine.pytorch.module.rmsnorm import RMSNorm

__all__ = [
    "Fp8Padding",
    "Fp8Unpadding",
    "GroupedLinear",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "RMSNorm",
]
