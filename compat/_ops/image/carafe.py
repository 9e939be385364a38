"""CARAFE: upsampling in which each output pixel has its own kernel."""

from torch import Tensor

from compat._base.errors import BadValueError
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floats, check_maps, check_same_device, check_shape
from compat.dispatch import Form, Op, Samples, Work, product

_SAMPLES: Samples = {
    "plain": lambda draw: (draw.normal(2, 3, 3, 4), draw.normal(2, 9, 6, 8), 3, 1, 2),
    "empty": lambda draw: (draw.normal(0, 2, 2, 2), draw.normal(0, 1, 2, 2), 1, 1, 1),
    "groups": lambda draw: (draw.normal(1, 4, 3, 2).mT, draw.normal(1, 18, 9, 6).mT, 3, 2, 3),
}
_carafe = Op[Tensor](
    "carafe",
    Form(
        "features[batch Channels height width] masks[batch Taps tall wide] "
        "-> [batch Channels tall wide]",
        cut="batch",
    ),
)


def _work(features: Tensor, masks: Tensor, size: int, result: Tensor) -> Work:
    return product(result.numel() * size**2, [features], [masks])


@_carafe.define(_SAMPLES, work=_work)
def carafe(features: Tensor, masks: Tensor, size: int, groups: int, scale: int) -> Tensor:
    """Upsample `features`, so that each new pixel is its own weighted sum of a window.

    Args:
        features: `[batch, channels, height, width]`. Zeros surround it.
        masks: The weights, `[batch, groups * size * size, height * scale, width * scale]`. Its
            channels run (group, kernel row, kernel column).
        size: The odd side of the window, which is centred on the input pixel under the new one.
        groups: How many runs of channels have weights of their own.
        scale: How many times longer each side becomes.

    Returns:
        `[batch, channels, height * scale, width * scale]`, in the features' dtype.
    """
    check_carafe_settings(size, groups, scale)
    check_maps("features", features)
    batch, channels, height, width = features.shape
    if channels % groups:
        raise BadValueError(f"group_size {groups} must divide the {channels} channels of features")
    check_floats("masks", masks, batch, groups * size * size, height * scale, width * scale)
    check_same_device(features=features, masks=masks)
    return _carafe.dispatch(features, masks, size, groups, scale)


def normalised_masks(scores: Tensor, size: int, groups: int, scale: int) -> Tensor:
    """Return `carafe`'s masks: the softmax of each kernel's scores, at the output's size.

    It does without `pixel_shuffle`, which fails on an empty batch.
    """
    check_shape("mask", scores, "batch", groups * (size * scale) ** 2, "height", "width")
    batch, _, height, width = scores.shape
    kernels = scores.reshape(batch, groups, size * size, scale, scale, height, width).softmax(2)
    shuffled = kernels.permute(0, 1, 2, 5, 3, 6, 4)
    return shuffled.reshape(batch, groups * size * size, height * scale, width * scale)


def check_carafe_settings(size: int, groups: int, scale: int) -> None:
    """Check that the settings are positive integers, and that `size` is odd."""
    whole_number("kernel_size", size)
    whole_number("group_size", groups)
    whole_number("scale_factor", scale)
    if size % 2 == 0:
        raise BadValueError(f"kernel_size must be odd, not {size}")
