"""StyleGAN's biased activation."""

from torch import Tensor

from compat._ops.image import stylegan

__all__ = ["bias_act"]


def bias_act(
    input: Tensor,
    bias: Tensor | None = None,
    dim: int = 1,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    use_custom_op: bool = True,
) -> Tensor:
    """Add the bias, activate, scale and clamp. `use_custom_op` is ignored.

    The gain is by default the square root of 2 for "relu", "lrelu" and "swish", and otherwise 1.
    """
    return stylegan.bias_act(input, bias, dim, act, alpha, gain, clamp)
