from compat.transformer_engine.pytorch.module._norm import NormModule
from compat.transformer_engine.pytorch.ops import basic

__all__ = ["RMSNorm"]


class RMSNorm(NormModule, basic.RMSNorm):
    def reset_rms_norm_parameters(self) -> None:
        """Call `reset_parameters`, of which this is the older name."""
        self.reset_parameters()
