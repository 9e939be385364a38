from compat.transformer_engine.pytorch.module._norm import NormModule
from compat.transformer_engine.pytorch.ops import basic

__all__ = ["RMSNorm"]


class RMSNorm(NormModule, basic.RMSNorm):
    pass
