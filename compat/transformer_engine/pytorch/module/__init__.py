"""Transformer Engine's linear layers and norms, and the layers that join the two.

`Fp8Padding`, `Fp8Unpadding` and `GroupedLinear` are not offered, and are placeholders.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names
from compat.transformer_engine.pytorch.module.layernorm import LayerNorm
from compat.transformer_engine.pytorch.module.layernorm_linear import LayerNormLinear
from compat.transformer_engine.pytorch.module.layernorm_mlp import LayerNormMLP
from compat.transformer_engine.pytorch.module.linear import Linear
from compat.transformer_engine.pytorch.module.rmsnorm import RMSNorm

__all__ = ["LayerNorm", "LayerNormLinear", "LayerNormMLP", "Linear", "RMSNorm"]
__getattr__ = missing_names(__name__, "Fp8Padding Fp8Unpadding GroupedLinear")
