"""The `RMSNorm` that Transformer Engine offers at its top level."""

from compat.transformer_engine.pytorch.module._norm import NormModule
from compat.transformer_engine.pytorch.ops import basic

__all__ = ["RMSNorm"]


class RMSNorm(NormModule, basic.RMSNorm):
    """A layer that computes `x / sqrt(mean(x**2) + eps) * weight` over the last axes.

    Args:
        normalized_shape: The size of the last axis, or the sizes of the last several, over which to
            normalise. The parameters have this shape.
        eps: What is added under the square root.
        sequence_parallel: Unless it is `None`, it is set as an attribute of each parameter, for a
            trainer that sums their gradients over ranks. The layer itself exchanges nothing.
        params_dtype: The older name of `dtype`.
        zero_centered_gamma: Whether the scale is `1 + weight`, with `weight` starting at 0.
        hidden_size: The older name of `normalized_shape`.
        **kwargs: `device`, by default `compat.device()`; `dtype`, by default torch's; and
            `sm_margin`, which is ignored.

    Raises:
        RuntimeError: If an argument is given under both its names, or no shape is given.
    """

    def reset_rms_norm_parameters(self) -> None:
        """Call `reset_parameters`, of which this is the older name."""
        self.reset_parameters()
