"""The names in mmcv 1.x's `ops` that 2.x dropped, or gave another meaning."""

from collections.abc import Sequence
from importlib import import_module

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.image import stylegan


def get_onnxruntime_op_path() -> str:
    """Return `""`, as any mmcv does that was built without its ONNX Runtime library."""
    return ""


def upfirdn2d(
    input: Tensor,
    kernel: Tensor,
    up: IntOrPair = 1,
    down: IntOrPair = 1,
    pad: Sequence[int] = (0, 0),
) -> Tensor:
    """Upsample feature maps with zeros, pad, filter and downsample, with mmcv 1.x's arguments.

    Args:
        input: `[batch, channels, height, width]`.
        kernel: The filter with which each channel is convolved, `[rows, columns]`.
        up: The factor of upsampling, as `(x, y)` or one number for both.
        down: The factor of downsampling, likewise.
        pad: The zeros around the upsampled maps, as `(left, right, top, bottom)`, or as
            `(before, after)` for both axes. mmcv 2.x reads a pair as `(x, y)` instead.

    Returns:
        `[batch, channels, out height, out width]`, in the dtype of `input`.
    """
    sides = (*pad, *pad) if len(pad) == 2 else tuple(pad)
    return stylegan.upfirdn2d(input, kernel, up, down, sides, False, 1)


def enter_in_ops() -> None:
    """Put these functions in `compat.mmcv.ops` and its submodules, in place of any from 2.x."""
    for module, function in (("info", get_onnxruntime_op_path), ("upfirdn2d", upfirdn2d)):
        for path in ("compat.mmcv.ops", f"compat.mmcv.ops.{module}"):
            setattr(import_module(path), function.__name__, function)
