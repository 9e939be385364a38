from compat.transformer_engine._missing import missing_names
from compat.transformer_engine.pytorch.module.layernorm import LayerNorm
from compat.transformer_engine.pytorch.module.layernorm_linear import LayerNormLinear
from compat.transformer_engine.pytorch.module.layernorm_mlp import LayerNormMLP
from compat.transformer_engine.pytorch.module.linear import Linear
from compat.transformer_engine.pytorch.module.rmsnorm import RMSNorm

__all__ = ["LayerNorm", "LayerNormLinear", "LayerNormMLP", "Linear", "RMSNorm"]
__getattr__ = missing_names(__name__, "Fp8Padding Fp8Unpadding GroupedLinear")
