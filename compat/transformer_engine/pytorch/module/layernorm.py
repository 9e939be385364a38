from compat.transformer_engine.pytorch.module._norm import NormModule
from compat.transformer_engine.pytorch.ops import basic

__all__ = ["LayerNorm"]


class LayerNorm(NormModule, basic.LayerNorm):
    def reset_layer_norm_parameters(self) -> None:
        """Call `reset_parameters`, of which this is the older name."""
        self.reset_parameters()
