"""Input checks that the definitions share. Each error names the argument."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.errors import BadTypeError, BadValueError
from compat._base.exporting import may_be_ignored

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def check_tensor(name: str, value: object) -> None:
    """Raise `TypeError` unless `value` is a tensor."""
    if not isinstance(value, Tensor):
        raise BadTypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")


def check_floating(name: str, tensor: Tensor) -> None:
    """Raise `TypeError` unless this is a tensor of float16, bfloat16, float32 or float64."""
    check_tensor(name, tensor)
    if tensor.dtype not in _FLOATS:
        raise BadTypeError(
            f"{name} must have dtype float16, bfloat16, float32 or float64, not {tensor.dtype}"
        )


def check_integer(name: str, tensor: Tensor) -> None:
    """Raise `TypeError` unless this is a tensor of int32 or int64."""
    check_tensor(name, tensor)
    if tensor.dtype not in (torch.int32, torch.int64):
        raise BadTypeError(f"{name} must have dtype int32 or int64, not {tensor.dtype}")


def check_shape(name: str, tensor: Tensor, *sizes: int | str) -> None:
    """Check that the tensor has these `sizes`. A string names an axis of any size."""
    check_tensor(name, tensor)
    shape = tensor.shape
    if len(shape) != len(sizes):
        raise _wrong_shape(name, shape, sizes)
    for axis, size in enumerate(sizes):
        differs: bool | torch.SymBool = type(size) is not str and shape[axis] != size
        if type(differs) is torch.SymBool and may_be_ignored(differs):
            continue
        if differs:
            raise _wrong_shape(name, shape, sizes)


def _wrong_shape(name: str, shape: Sequence[int], sizes: Sequence[int | str]) -> BadValueError:
    wanted = ", ".join(map(str, sizes))
    return BadValueError(f"{name} must have shape [{wanted}], not {list(shape)}")


def check_floats(name: str, tensor: Tensor, *sizes: int | str) -> None:
    """Check that the tensor is floating, and has these `sizes` as in `check_shape`."""
    check_floating(name, tensor)
    check_shape(name, tensor, *sizes)


def check_maps(name: str, maps: Tensor) -> None:
    """Check that `maps` is a floating tensor `[batch, channels, height, width]`."""
    check_floats(name, maps, "batch", "channels", "height", "width")


def check_broadcasts(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    """Check that the tensor broadcasts to `shape` without enlarging it."""
    check_tensor(name, tensor)
    fits = tensor.dim() <= len(shape)
    # Torch 2.6 cannot compile a zip of unequal lengths.
    for axis in range(-tensor.dim(), 0):
        fits = fits and (tensor.shape[axis] == 1 or tensor.shape[axis] == shape[axis])
    if not fits:
        raise BadValueError(f"{name} must broadcast to {list(shape)}, but is {list(tensor.shape)}")


def check_same_device(**tensors: Tensor | None) -> None:
    """Raise `ValueError` unless all the tensors that are not `None` lie on one device."""
    devices = [tensor.device for tensor in tensors.values() if tensor is not None]
    for device in devices:
        if device != devices[0]:
            places = [f"{name} on {x.device}" for name, x in tensors.items() if x is not None]
            raise BadValueError(f"tensors must be on one device, but got {', '.join(places)}")
