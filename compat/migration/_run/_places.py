"""Keeps track of where a tensor would be if the machine had a GPU.

Factories, moves and clones note the place on the storage, which views share. The place of any other
op's result is unknown, since following every op would slow them all.
"""

import copy
import re
import sys
from enum import Enum
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor

from compat._base.torch_private import GRAPH_RUNNERS, GRAPH_TENSORS, plain_storage
from compat.migration._run._wrapping import Function, wrap

Caller = Literal["torch", "compat", "graph", "other"]


class Place(Enum):
    """Where a tensor would be, or where a device argument would send one."""

    HOST = "host"
    GPU = "GPU"
    PROBABLY_GPU = "beside a tensor whose place is unknown"
    UNKNOWN = "unknown"

    __hash__ = object.__hash__  # Enum's own is written in Python, and slow.


# All are equal, and all are the CPU to torch. Only their identity says what they stand for.
DEVICES = {place: torch.device("cpu") for place in Place}
ON_THE_GPU = (Place.GPU, Place.PROBABLY_GPU)
ACCELERATOR = re.compile(r"(cuda|npu)(:\d+)?")
_PLACES = {id(device): place for place, device in DEVICES.items()}
_CPU = DEVICES[Place.HOST]
_Device = torch.device
_real_device_of: Any = Tensor.device.__get__


def place_of(tensor: Tensor) -> Place:
    """Return the place that was noted for a tensor."""
    return getattr(plain_storage(tensor), "compat_place", Place.UNKNOWN)


def place_beside(tensor: Tensor) -> Place:
    """Return the place of what is made on a tensor's device. Most work is done on the GPU."""
    place = place_of(tensor)
    return Place.PROBABLY_GPU if place is Place.UNKNOWN else place


def note_place(tensor: Tensor, place: Place) -> None:
    """Note where a tensor and its views would be, unless it has no storage."""
    if (storage := plain_storage(tensor)) is not None:
        storage.compat_place = place


def place_named(device: Any) -> Place | None:
    """Return the place that a device argument names, or `None` for "meta" and anything else."""
    if isinstance(device, _Device):
        if device.type == "cpu":
            return _PLACES.get(id(device), Place.HOST)
        device = device.type
    if isinstance(device, str):
        if device == "cpu":
            return Place.HOST if is_spelled_out(device) else Place.UNKNOWN
        return Place.GPU if ACCELERATOR.fullmatch(device) else None
    return Place.GPU if type(device) is int else None


def is_of_unknown_origin(device: Any) -> bool:
    """Tell whether this is a CPU device that a library may have chosen for want of a GPU."""
    return isinstance(device, _Device) and device.type == "cpu" and id(device) not in _PLACES


def is_spelled_out(name: str) -> bool:
    """Tell the "cpu" of a source file, which Python interns, from `tensor.device.type`."""
    return name is sys.intern("cpu")


def caller() -> Caller:
    """Return what kind of code called the function that asks."""
    frame = sys._getframe(1).f_back  # A thread of C++ has none.
    while frame and frame.f_globals.get("__name__") == GRAPH_TENSORS:
        frame = frame.f_back
    return _kind_of(frame.f_globals.get("__name__") if frame else "torch")


@cache
def _kind_of(module: str | None) -> Caller:
    if module is None or module in GRAPH_RUNNERS:  # A graph's own code belongs to no module.
        return "graph"
    package = module.partition(".")[0]
    return "torch" if package == "torch" else "compat" if package == "compat" else "other"


def let_devices_carry_places() -> None:
    """Have `tensor.device` give the one of `DEVICES` that stands for the tensor's place."""

    def device(tensor: Tensor) -> torch.device:
        real: torch.device = _real_device_of(tensor)
        return DEVICES[place_beside(tensor)] if real == _CPU else real

    Tensor.device = property(device, doc=Tensor.device.__doc__)  # type: ignore[assignment]
    # A copy of a device would stand for the host. Devices never change, so none is needed.
    vars(copy)["_deepcopy_dispatch"][_Device] = lambda device, memo: device


def let_clones_keep_places() -> None:
    """Put a clone or a deep copy where its source is, as averaged weights are made that way."""
    wrap(Tensor, "clone __deepcopy__", _wrap_clone)


def _wrap_clone(original: Function) -> Function:
    def clone(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if isinstance(result, Tensor):
            note_place(result, place_of(self))
        return result

    return clone
