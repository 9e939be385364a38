from compat.transformer_engine.pytorch.module._norm import NormModule
from compat.transformer_engine.pytorch.ops import basic

__all__ = ["LayerNorm"]


class LayerNorm(NormModule, basic.LayerNorm):
    pass
