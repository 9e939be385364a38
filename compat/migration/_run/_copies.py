"""Copies a tensor on the CPU wherever CUDA would copy it between the host and a GPU.

A move whose start is unknown copies too. Programs often rely on a copy being their own, and
seldom on writing through the result of a move.
"""

import re
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from compat._base.torch_private import convert_tensors
from compat._base.type_names import TypeName, as_on_cuda
from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._places import (
    DEVICES,
    ON_THE_GPU,
    Caller,
    Place,
    caller,
    is_of_unknown_origin,
    note_place,
    place_beside,
    place_named,
    place_of,
)
from compat.migration._run._wrapping import Args, Function, Kwargs, wrap

_TENSOR_TYPE = re.compile(r"torch\.(cuda\.|npu\.)?(\w+Tensor)")
_to: Function = Tensor.to


def stand_in_for_moves() -> None:
    """Replace the methods that move tensors, modules and storages."""
    wrap(Tensor, "to", _wrap_to)
    wrap(Tensor, "cpu", _wrap_cpu)
    wrap(Tensor, "type", _wrap_type)
    wrap(Tensor, "type_as", _wrap_type_as)
    wrap(Tensor, "numpy", _wrap_numpy)
    wrap(Tensor, "cuda", lambda original: _cuda)
    wrap(Tensor, "pin_memory", lambda original: _pin_memory)
    wrap(nn.Module, "to", _wrap_module_to)
    wrap(nn.Module, "cpu", lambda original: _module_cpu)
    wrap(nn.Module, "cuda", lambda original: _module_cuda)
    wrap(torch.UntypedStorage, "cuda", lambda original: _storage_cuda)


def finish_move(source: Tensor, result: Tensor, destination: Place, asker: Caller) -> Tensor:
    """Return what CUDA gives for a move of `source`, for which the CPU gave `result`."""
    if result is source:
        if not _would_copy(source, destination, asker):
            return source
        result = _to(source, copy=True)
    # compat's kernels stand for a GPU's, and a graph has forgotten what its devices stood for.
    if destination is not Place.HOST or asker not in ("compat", "graph"):
        note_place(result, destination)
    return result


def _would_copy(tensor: Tensor, destination: Place, asker: Caller) -> bool:
    if nn.parameter.is_lazy(tensor) or tensor.is_mkldnn:  # Torch cannot copy these with `to`.
        return False
    start = place_of(tensor)
    if {start, destination} == {Place.HOST, Place.GPU}:
        return True
    if asker in ("torch", "compat"):  # These two know the real device.
        return False
    if Place.HOST in (start, destination):
        return start is not destination
    if start in (Place.GPU, destination) and destination in ON_THE_GPU:
        return False
    # A copy would turn a leaf into a tensor that gets no gradient and that no optimizer takes.
    return not tensor.requires_grad


def _redirect_destination(args: Args, kwargs: Kwargs) -> tuple[Place | None, Args]:
    """Return where the arguments of `to` lead, and the positional ones with the CPU for a GPU."""
    named = args[0] if args else kwargs.get("device", kwargs.get("tensor"))
    if isinstance(named, Tensor):
        return (place_beside(named) if named.is_cpu else None), args
    destination = place_named(named)
    if destination and args:
        return destination, (DEVICES[destination], *args[1:])
    if destination:
        kwargs["device"] = DEVICES[destination]
    return destination, args


def _wrap_to(original: Function) -> Function:
    def to(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        destination, args = _redirect_destination(args, kwargs)
        result = original(self, *args, **kwargs)
        if destination:
            return finish_move(self, result, destination, caller())
        return result

    return to


def _wrap_cpu(original: Function) -> Function:
    def cpu(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return finish_move(self, original(self, *args, **kwargs), Place.HOST, caller())

    return cpu


def _wrap_numpy(original: Function) -> Function:
    def numpy(self: Tensor, *, force: bool = False) -> Any:
        if force:  # It stands for `detach().cpu().numpy()`.
            self = finish_move(self, self, Place.HOST, caller())
        return original(self, force=force)

    return numpy


def _cuda(
    self: Tensor,
    device: Any = None,
    non_blocking: bool = False,
    memory_format: torch.memory_format = torch.preserve_format,
) -> Tensor:
    result = _to(self, DEVICES[Place.GPU], memory_format=memory_format)
    return finish_move(self, result, Place.GPU, caller())


def _pin_memory(self: Tensor, device: Any = None) -> Tensor:
    return finish_move(self, _to(self, copy=True), Place.HOST, caller())


def _wrap_type(original: Function) -> Function:
    def convert(self: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None and self.is_cpu and caller_is_the_program():
            return _type_name(original(self, dtype, *args, **kwargs), place_of(self))
        name = f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, type) else dtype
        if not (isinstance(name, str) and (match := _TENSOR_TYPE.fullmatch(name))):
            return original(self, dtype, *args, **kwargs)
        if match[1]:
            destination = Place.GPU
        else:  # A name may have come from `other.type()`, of a tensor whose place is unknown.
            destination = Place.UNKNOWN if isinstance(dtype, str) else Place.HOST
        result = original(self, f"torch.{match[2]}", *args, **kwargs)
        return finish_move(self, result, destination, caller())

    return convert


def _type_name(name: str, place: Place) -> str:
    if place is Place.GPU:
        return as_on_cuda(name)
    return name if place is Place.HOST else TypeName(name)


def _wrap_type_as(original: Function) -> Function:
    def type_as(self: Tensor, other: Tensor) -> Any:
        result = original(self, other)
        if isinstance(other, Tensor) and other.is_cpu and place_of(self) is not Place.UNKNOWN:
            return finish_move(self, result, place_beside(other), caller())
        return result  # Most calls only mean to match a dtype.

    return type_as


def _wrap_module_to(original: Function) -> Function:
    def to(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        named = args[0] if args else kwargs.get("device")
        destination, args = _redirect_destination(args, kwargs)
        if not destination:
            return original(self, *args, **kwargs)
        if is_of_unknown_origin(named):
            destination = Place.UNKNOWN  # So a later `.cpu()` of the weights is a copy.
        if not (args or "device" in kwargs):
            args = (kwargs.pop("tensor"),)
        if args and isinstance(args[0], Tensor):
            args = (None, args[0].dtype, *args[1:])
        if args[1:] or kwargs.keys() - {"device"}:  # Torch does all but the move.
            kwargs.pop("device", None)
            original(self, None, *args[1:], **kwargs)
        return _move_module(self, destination, caller_is_the_program())

    return to


def _module_cpu(self: nn.Module) -> nn.Module:
    return _move_module(self, Place.HOST, caller_is_the_program())


def _module_cuda(self: nn.Module, device: Any = None) -> nn.Module:
    return _move_module(self, Place.GPU, caller_is_the_program())


def _move_module(module: nn.Module, destination: Place, for_the_program: bool) -> nn.Module:
    if destination is Place.HOST and not for_the_program:
        destination = Place.UNKNOWN  # A library finds no GPU, and names the CPU in its place.
    return convert_tensors(module, partial(_move_state, destination=destination))


def _move_state(tensor: Tensor, destination: Place) -> Tensor:
    """Return the new data of a module's parameter, gradient or buffer."""
    result: Tensor = _to(tensor, DEVICES[destination])
    if result is tensor and _state_would_be_copied(tensor, destination):
        result = _to(tensor, copy=True)
    if not (destination is Place.PROBABLY_GPU and place_of(result) is Place.GPU):
        note_place(result, destination)
    return result


def _state_would_be_copied(tensor: Tensor, destination: Place) -> bool:
    if nn.parameter.is_lazy(tensor):
        return False
    start = place_of(tensor)
    if start is not Place.UNKNOWN:
        return (start in ON_THE_GPU) != (destination in ON_THE_GPU)
    if destination is Place.UNKNOWN or tensor.layout != torch.strided:
        return False
    # Memory that belongs to a flat buffer, or to other processes too, is shared on purpose.
    return not tensor.is_shared() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _storage_cuda(self: Any, device: Any = None, non_blocking: bool = False) -> Any:
    return self if getattr(self, "compat_place", None) is Place.GPU else self.clone()
