"""StyleGAN's resampling. Pairs are (x, y). `use_custom_op` is ignored: dispatch picks a kernel."""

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
    """Upsample with zeros, pad, filter and downsample. Negative padding crops."""
    return stylegan.upfirdn2d(input, filter, up, down, padding, flip_filter, gain)


def filter2d(
    input: Tensor,
    filter: Tensor | None,
    padding: Padding = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Tensor:
    """The result has the input's size, plus `padding`."""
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
    """The result has `up` times the input's size, plus `padding`."""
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
    """The result has the padded input's size, divided by `down`."""
    return stylegan.centred_upfirdn2d(input, filter, 1, down, padding, flip_filter, gain)
