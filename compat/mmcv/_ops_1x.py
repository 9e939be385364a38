"""The names in mmcv 1.x's `ops` that 2.x dropped, or gave another meaning."""

from collections.abc import Sequence
from importlib import import_module

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.image import stylegan


def get_onnxruntime_op_path() -> str:
    """Empty, as in any mmcv that was built without its ONNX Runtime library."""
    return ""


def upfirdn2d(
    input: Tensor,
    kernel: Tensor,
    up: IntOrPair = 1,
    down: IntOrPair = 1,
    pad: Sequence[int] = (0, 0),
) -> Tensor:
    """A pair in `pad` is (before, after) on both axes, where 2.x reads it as (x, y)."""
    sides = (*pad, *pad) if len(pad) == 2 else tuple(pad)
    return stylegan.upfirdn2d(input, kernel, up, down, sides, False, 1)


def enter_in_ops() -> None:
    for module, function in (("info", get_onnxruntime_op_path), ("upfirdn2d", upfirdn2d)):
        for path in ("compat.mmcv.ops", f"compat.mmcv.ops.{module}"):
            setattr(import_module(path), function.__name__, function)
