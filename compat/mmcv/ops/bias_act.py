"""StyleGAN's activation with a bias, a gain and a clamp."""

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
    """Add a bias to a tensor, apply an activation, multiply by a gain and clamp, in that order.

    Args:
        input: A floating tensor of any shape.
        bias: `[input.shape[dim]]`, or `None` for no bias.
        dim: The axis along which the bias runs. It may not be negative.
        act: `"linear"`, `"relu"`, `"lrelu"`, `"tanh"`, `"sigmoid"`, `"elu"`, `"selu"`, `"softplus"`
            or `"swish"`.
        alpha: The slope of `"lrelu"` below 0, by default 0.2. The other activations ignore it.
        gain: The factor after the activation. By default it is the square root of 2 for `"relu"`,
            `"lrelu"` and `"swish"`, and 1 for the others.
        clamp: The largest magnitude of the result, or `None` for no limit.
        use_custom_op: Ignored, since compat chooses the kernel.

    Returns:
        A tensor with the shape and dtype of `input`.
    """
    return stylegan.bias_act(input, bias, dim, act, alpha, gain, clamp)
