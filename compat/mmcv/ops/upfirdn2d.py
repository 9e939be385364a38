"""StyleGAN's resampling of feature maps with finite impulse response (FIR) filters.

Pairs here are `(x, y)`, unlike those of torch's convolutions.
"""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.image import stylegan
from compat._ops.image.stylegan import Padding

__all__ = ["downsample2d", "filter2d", "upfirdn2d", "upsample2d"]


def upfirdn2d(
    input: Tensor,
    filter: Tensor | None,
    up: IntOrPair = 1,
    down: IntOrPair = 1,
    padding: Padding = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Tensor:
    """Upsample feature maps with zeros, pad them, filter each channel, and downsample.

    Args:
        input: `[batch, channels, height, width]`.
        filter: `[rows, columns]`, or `[taps]` to run along both axes, or `None` for no filter. It
            is not normalised.
        up: The factor of upsampling, as `(x, y)` or one number for both. `up - 1` zeros follow each
            pixel.
        down: The step between the filtered pixels that are kept, from the first on, likewise.
        padding: The zeros around the upsampled maps, in their pixels. It is one number, `(x, y)` or
            `(left, right, top, bottom)`, and a negative number crops.
        flip_filter: Whether to correlate with the filter, as `torch.conv2d` would, and not
            convolve.
        gain: A factor on the result.
        use_custom_op: Ignored, since compat chooses the kernel.

    Returns:
        `[batch, channels, out height, out width]`, in the dtype of `input`. Each side is
        `(side * up + both paddings - taps) // down + 1`.
    """
    return stylegan.upfirdn2d(input, filter, up, down, padding, flip_filter, gain)


def filter2d(
    input: Tensor,
    filter: Tensor | None,
    padding: Padding = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Tensor:
    """Filter each channel of feature maps, with the zeros around them that keep their size.

    The arguments are those of `upfirdn2d`, and `padding` comes on top of those zeros.

    Returns:
        `[batch, channels, height, width]` like `input`, with each side longer by its two paddings.
    """
    return stylegan.centred_upfirdn2d(input, filter, 1, 1, padding, flip_filter, gain)


def upsample2d(
    input: Tensor,
    filter: Tensor | None,
    up: IntOrPair = 2,
    padding: Padding = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Tensor:
    """Enlarge feature maps by a whole factor, and interpolate them with a filter.

    The arguments are those of `upfirdn2d`. The maps get the further padding that centres the
    filter, and `gain` is multiplied by both factors of `up`, so a filter that sums to 1 keeps their
    brightness.

    Returns:
        `[batch, channels, out height, out width]`, where each side is `up` times the input's, plus
        its two paddings.
    """
    return stylegan.centred_upfirdn2d(input, filter, up, 1, padding, flip_filter, gain)


def downsample2d(
    input: Tensor,
    filter: Tensor | None,
    down: IntOrPair = 2,
    padding: Padding = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Tensor:
    """Smooth feature maps with a filter, and shrink them by a whole factor.

    The arguments are those of `upfirdn2d`. The maps get the further padding that centres the
    filter.

    Returns:
        `[batch, channels, out height, out width]`, where each side is the input's plus its two
        paddings, divided by `down` and rounded down.
    """
    return stylegan.centred_upfirdn2d(input, filter, 1, down, padding, flip_filter, gain)
