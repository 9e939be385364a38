"""Root-mean-square normalisation, as an operation."""

from torch import Tensor

from compat._ops.transformer.norm import rms_norm
from compat.transformer_engine.pytorch.ops.basic._norm import Norm

__all__ = ["RMSNorm"]


class RMSNorm(Norm):
    """An operation that computes `x / sqrt(mean(x**2) + eps) * weight`.

    Args:
        normalized_shape: The size of the last axis, or the sizes of the last several, over which to
            normalise. The parameters have this shape.
        eps: What is added under the square root.
        device: The parameters' device. `None` and `"cuda"` mean `compat.device()`. On `"meta"`,
            they are made and filled on `compat.device()` at the first call with a real input.
        dtype: The parameters' dtype, by default torch's.
        zero_centered_gamma: Whether the scale is `1 + weight`, with `weight` starting at 0.
        sm_margin: Accepted and ignored.
    """

    _parameter_names = ("weight",)

    def forward(self, input: Tensor) -> Tensor:
        """Divide the last axes by their root mean square, and then scale them.

        Args:
            input: A floating tensor, `[..., *normalized_shape]`, which gets a gradient.

        Returns:
            A tensor of the same shape, in the weight's dtype or that of `torch.autocast`.
        """
        self._materialize(self.weight, input)
        return rms_norm(input, self.weight, self.eps, self.zero_centered_gamma)
