"""Sorts calls into kinds. This runs on every call, so it reads only shapes and settings."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from inspect import signature
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from compat.backends.geometry import Geometry
from compat.dispatch._checking.form import ANY_AXES, Axes
from compat.dispatch._registry import REFERENCE, backends

if TYPE_CHECKING:
    from compat.dispatch._op import Op


@cache
def argument_names(op: "Op[Any]") -> tuple[str, ...]:
    return tuple(signature(backends()[REFERENCE].kernels[op.name].run).parameters)


def argument_axes(op: "Op[Any]") -> list[Axes]:
    return [op.form.inputs.get(name, ()) for name in argument_names(op)]


def kind_and_sizes(op: "Op[Any]", args: Sequence[Any]) -> tuple[Hashable, list[int]]:
    """Returns what stays the same among a layer's calls, and the sizes that may grow."""
    kind: list[Hashable] = []
    sizes: list[int] = []
    trains = torch.is_grad_enabled()
    for arg, layer_sizes in zip(args, _readers(op), strict=True):
        if isinstance(arg, Tensor):
            shape = arg.shape
            kind += arg.dtype, trains and arg.requires_grad, layer_sizes(shape)
            sizes += shape.numel(), *shape
        elif type(arg) is Geometry:
            kind += arg.kind, arg.window, arg._hints, arg._in_sites.ordered
            sizes += arg.in_indices.shape[0], arg.batch_size, *arg.in_shape
        else:
            kind.append(None if callable(arg) else arg)
    if op.form.other_sizes is not None:
        kind.append(op.form.other_sizes(*args))
    return tuple(kind), sizes


@cache
def _readers(op: "Op[Any]") -> list[Callable[[torch.Size], Hashable]]:
    return [_reader(axes) for axes in argument_axes(op)]


def _reader(axes: Axes) -> Callable[[torch.Size], Hashable]:
    """Returns the function that picks the layer's sizes from a tensor's shape."""
    if axes == ANY_AXES:
        return len
    fixed = [place for place, name in enumerate(axes) if not name[0].islower()]
    rank, pick = len(axes), itemgetter(*fixed) if fixed else len
    return lambda shape: pick(shape) if len(shape) == rank else shape


def describe(op: "Op[Any]", args: Sequence[Any]) -> str:
    """Writes a call's kind for a person, with names in place of the sizes that vary."""
    described = zip(argument_names(op), map(_describe, args, argument_axes(op)), strict=True)
    return ", ".join(f"{name}={text}" for name, text in described if text != "None")


def _describe(arg: Any, axes: Axes) -> str:
    if isinstance(arg, Geometry):
        return f"{arg.kind} {arg.window}"
    if not isinstance(arg, Tensor):
        return str(arg).removeprefix("torch.")
    sizes = [str(size) for size in arg.shape]
    if len(axes) == len(sizes):
        sizes = [
            name if name[0].islower() else size for name, size in zip(axes, sizes, strict=True)
        ]
    return f"{str(arg.dtype).removeprefix('torch.')}[{' '.join(sizes)}]"
