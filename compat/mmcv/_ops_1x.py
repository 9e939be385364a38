"""The names in mmcv 1.x's `ops` that 2.x dropped, or gave another meaning."""

from collections.abc import Sequence
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.image import stylegan
from compat.mmcv.ops._function import Function
from compat.mmcv.ops.corner_pool import CornerPool
from compat.mmcv.ops.roi_align_rotated import RoIAlignRotated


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


def upfirdn2d_native(
    input: Tensor,
    kernel: Tensor,
    up_x: int,
    up_y: int,
    down_x: int,
    down_y: int,
    pad_x0: int,
    pad_x1: int,
    pad_y0: int,
    pad_y1: int,
) -> Tensor:
    """Return `upfirdn2d` of the same arguments, with each side's setting given by itself."""
    sides = pad_x0, pad_x1, pad_y0, pad_y1
    return upfirdn2d(input, kernel, (up_x, up_y), (down_x, down_y), sides)


class UpFirDn2d(Function):
    """The autograd-style class whose `apply` is `upfirdn2d`."""

    apply = staticmethod(upfirdn2d)


def is_in_onnx_export_without_custom_ops() -> bool:
    """Return whether a model is being exported to ONNX, for which there are no custom ops."""
    return torch.onnx.is_in_onnx_export()


def _pool_function(side: str) -> type[Function]:
    """Return the autograd-style class whose `apply` is `CornerPool(side)`."""
    members = {"apply": staticmethod(CornerPool(side).forward), "__module__": CornerPool.__module__}
    return type(f"{side.title()}PoolFunction", (Function,), members)


def enter_in_ops() -> None:
    """Put these names in `compat.mmcv.ops` and its submodules, in place of any from 2.x."""
    pools = {side: _pool_function(side) for side in CornerPool.cummax_dim_flip}
    homes: dict[str, list[Any]] = {
        "ops": [get_onnxruntime_op_path, upfirdn2d],
        "ops.corner_pool": list(pools.values()),
        "ops.info": [get_onnxruntime_op_path],
        "ops.point_sample": [is_in_onnx_export_without_custom_ops],
        "ops.upfirdn2d": [UpFirDn2d, upfirdn2d, upfirdn2d_native],
    }
    for module, members in homes.items():
        vars(import_module(f"compat.mmcv.{module}")).update({m.__name__: m for m in members})
    attributes = [
        (CornerPool, "pool_functions", pools),
        # RoI extractors read these two, which 1.4.6 renamed.
        (RoIAlignRotated, "out_size", property(attrgetter("output_size"))),
        (RoIAlignRotated, "sample_num", property(attrgetter("sampling_ratio"))),
    ]
    for layer, name, value in attributes:
        setattr(layer, name, value)
