"""Sorts calls into kinds. This runs on every call, so it reads only shapes and settings."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from compat._base.structure import Structure
from compat.dispatch._contract import contract_of
from compat.dispatch._definition import Definition
from compat.dispatch._form import ANY_AXES, Axes


def argument_axes(op: Definition) -> list[Axes]:
    """Return the axes that the op's form gives to each argument, in order."""
    return [op.form.inputs.get(name, ()) for name in contract_of(op.name).names]


def kind_and_sizes(op: Definition, args: Sequence[Any]) -> tuple[Hashable, list[int]]:
    """Return what stays the same among a layer's calls, and the sizes that may grow."""
    kind: list[Hashable] = []
    sizes: list[int] = []
    trains = torch.is_grad_enabled()
    for arg, layer_sizes in zip(args, _readers(op), strict=True):
        if isinstance(arg, Tensor):
            shape = arg.shape
            kind += arg.dtype, trains and arg.requires_grad, layer_sizes(shape)
            sizes += shape.numel(), *shape
        elif isinstance(arg, Structure):
            its_kind, its_sizes = arg._kind_and_sizes()
            kind.append(its_kind)
            sizes += its_sizes
        elif layer_sizes is _a_count:
            sizes.append(arg)
        else:
            kind.append(None if callable(arg) else arg)
    if op.form.other_sizes is not None:
        kind.append(op.form.other_sizes(*args))
    return tuple(kind), sizes


@cache
def _readers(op: Definition) -> list[Callable[[torch.Size], Hashable]]:
    named = zip(contract_of(op.name).names, argument_axes(op), strict=True)
    return [_a_count if name in op.form.counts.split() else _reader(axes) for name, axes in named]


def _a_count(_: torch.Size) -> None:
    """Stand in for the reader of an argument that is a size itself, and has none of the layer's."""


def _reader(axes: Axes) -> Callable[[torch.Size], Hashable]:
    """Return the function that picks the layer's sizes from a tensor's shape."""
    if axes == ANY_AXES:
        return len
    fixed = [place for place, name in enumerate(axes) if not name[0].islower()]
    rank, pick = len(axes), itemgetter(*fixed) if fixed else len
    return lambda shape: pick(shape) if len(shape) == rank else shape


def describe(op: Definition, args: Sequence[Any]) -> str:
    """Write a call's kind for a person, with names in place of the sizes that vary."""
    described = zip(
        contract_of(op.name).names, map(_describe, args, argument_axes(op)), strict=True
    )
    counts = op.form.counts.split()
    return ", ".join(
        f"{name}={text}" for name, text in described if text != "None" and name not in counts
    )


def _describe(arg: Any, axes: Axes) -> str:
    if isinstance(arg, Structure):
        return arg._description()
    if not isinstance(arg, Tensor):
        return str(arg).removeprefix("torch.")
    sizes = [str(size) for size in arg.shape]
    if len(axes) == len(sizes):
        sizes = [
            name if name[0].islower() else size for name, size in zip(axes, sizes, strict=True)
        ]
    return f"{str(arg.dtype).removeprefix('torch.')}[{' '.join(sizes)}]"
