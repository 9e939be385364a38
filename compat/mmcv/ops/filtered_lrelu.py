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
    """`padding` counts upsampled pixels. `use_custom_op` is ignored."""
    return stylegan.filtered_lrelu(
        input, filter_up, filter_down, bias, up, down, padding, gain, slope, clamp, flip_filter
    )
