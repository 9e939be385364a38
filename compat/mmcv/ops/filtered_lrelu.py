"""StyleGAN 3's leaky ReLU, applied at a higher resolution against aliasing."""

from torch import Tensor

from compat._ops.image import stylegan

__all__ = ["filtered_lrelu"]


def filtered_lrelu(
    input: Tensor,
    filter_up: Tensor | None = None,
    filter_down: Tensor | None = None,
    bias: Tensor | None = None,
    up: int = 1,
    down: int = 1,
    padding: stylegan.Padding = 0,
    gain: float = 2**0.5,
    slope: float = 0.2,
    clamp: float | None = None,
    flip_filter: bool = False,
    use_custom_op: bool = True,
) -> Tensor:
    """Add a bias, upsample, apply a leaky ReLU and downsample, so that the activation aliases less.

    Both resamplings are those of `upfirdn2d`. The first is multiplied by `up**2`, which makes up
    for the inserted zeros.

    Args:
        input: `[batch, channels, height, width]`.
        filter_up: The filter after upsampling. It is `[rows, columns]`, or `[taps]` to run along
            both axes, or `None` for no filter.
        filter_down: The filter before downsampling, likewise.
        bias: `[channels]`, or `None`.
        up: The whole factor of upsampling, for both axes.
        down: The whole factor of downsampling, for both axes.
        padding: The zeros around the upsampled maps, in their pixels. It is one number, `(x, y)` or
            `(left, right, top, bottom)`, and a negative number crops.
        gain: The positive factor after the activation.
        slope: The activation's slope below 0, which is 0 or more.
        clamp: The largest magnitude after the gain, or `None` for no limit.
        flip_filter: Whether to correlate with the filters, as `torch.conv2d` would, and not
            convolve.
        use_custom_op: Ignored, since compat chooses the kernel.

    Returns:
        `[batch, channels, out height, out width]`, in the dtype of `input`. Each side is
        `(side * up + both paddings - up taps - down taps + 1) // down + 1`.
    """
    return stylegan.filtered_lrelu(
        input, filter_up, filter_down, bias, up, down, padding, gain, slope, clamp, flip_filter
    )
