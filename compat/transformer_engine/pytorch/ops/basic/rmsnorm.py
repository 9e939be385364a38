from torch import Tensor

from compat._ops.transformer.norm import rms_norm
from compat.transformer_engine.pytorch.ops.basic._norm import Norm

__all__ = ["RMSNorm"]


class RMSNorm(Norm):
    """The scale is `weight`, or `1 + weight` with `zero_centered_gamma`."""

    _parameter_names = ("weight",)

    def forward(self, input: Tensor) -> Tensor:
        self._materialize(self.weight, input)
        return rms_norm(input, self.weight, self.eps, self.zero_centered_gamma)
