from torch import Tensor, nn

from compat._ops.transformer.norm import layer_norm
from compat.transformer_engine.pytorch.ops.basic._norm import Norm

__all__ = ["LayerNorm"]


class LayerNorm(Norm):
    """The scale is `weight`, or `1 + weight` with `zero_centered_gamma`."""

    _parameter_names = ("weight", "bias")
    bias: nn.Parameter

    def forward(self, input: Tensor) -> Tensor:
        self._materialize(self.weight, input)
        return layer_norm(input, self.weight, self.bias, self.eps, self.zero_centered_gamma)
