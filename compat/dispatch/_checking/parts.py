"""Chooses how much of a call the host repeats.

The device always runs the whole call, since many faults need its size. Only the chosen outputs get
an incoming gradient, so the device's gradients are those of the part too.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.structure import Structure
from compat.dispatch._checking.compare import findings, named_outputs, tensors_among
from compat.dispatch._checking.kinds import argument_axes
from compat.dispatch._definition import Definition
from compat.dispatch._form import Axes

# The budget of one run on the host. A call that cannot be cut to it may take `MOST_BUDGETS`.
VALUES, PRODUCTS, PAIRS = 2**24, 2**34, 2**29
MOST_BUDGETS = 4


class Whole:
    """A part that is all of a call. `budgets` is what the host needs to repeat it."""

    def __init__(self, budgets: float) -> None:
        self.budgets = budgets

    def of_input(self, place: int, tensor: Tensor) -> Tensor:
        """Return the chosen part of an argument, or of its gradient."""
        return tensor

    def of_structure(self, structure: Structure) -> Structure:
        """Return the chosen part of a structure that is on the host."""
        return structure

    def of_outputs(self, result: Any, args: Sequence[Any], is_whole: bool) -> dict[str, Tensor]:
        """Return the outputs to compare, from the whole call's result or else from the part's."""
        return named_outputs(result) | findings(args)


class _Places(Whole):
    """A part that keeps some places along a few axes."""

    def __init__(
        self,
        budgets: float,
        op: Definition,
        chosen: Mapping[str, Tensor],
        lengths: Mapping[str, int],
    ) -> None:
        super().__init__(budgets)
        self._lengths = lengths
        self._inputs, self._outputs, self._chosen = argument_axes(op), op.form.outputs, chosen

    def of_input(self, place: int, tensor: Tensor) -> Tensor:
        return self._select(tensor, self._inputs[place])

    def of_structure(self, structure: Structure) -> Structure:
        return structure._at_places(self._chosen)

    def of_outputs(self, result: Any, args: Sequence[Any], is_whole: bool) -> dict[str, Tensor]:
        # A scalar depends on all places.
        return {
            f"output {place}": self._of_output(place, output) if is_whole else output
            for place, output in _outputs(result).items()
            if output.dim()
        }

    def _of_output(self, place: int, output: Tensor) -> Tensor:
        # To select past a tensor's end may kill the device.
        for name, length in zip(self._outputs[place], output.shape, strict=True):
            if name in self._chosen and length != self._lengths[name]:
                raise ValueError(f"output {place} has {length} {name}, not {self._lengths[name]}")
        return self._select(output, self._outputs[place])

    def _select(self, tensor: Tensor, axes: Axes) -> Tensor:
        for axis, name in enumerate(_named(tensor, axes)):
            if name in self._chosen and tensor.shape[axis] > 1:  # One place is for all of them.
                tensor = tensor.index_select(axis, self._chosen[name].to(tensor.device))
        return tensor


def choose_places(op: Definition, args: Sequence[Any], result: Any, seed: int) -> Whole:
    """Halve the axes that may be cut, one after another, until the call fits its budget."""
    form, outputs = op.form, _outputs(result)
    named = dict(enumerate(form.outputs))
    returned = {place: named.get(place, ()) for place in outputs}
    given = [(arg, argument_axes(op)[place]) for place, arg in tensors_among(args).items()]
    tensors = given + [(output, returned[place]) for place, output in outputs.items()]
    lengths = _lengths(tensors) | _lengths(given)  # An output's may be wrong.
    kept = dict(lengths)

    def budgets() -> float:
        values = sum(_values_left(tensor, axes, kept) for tensor, axes in tensors)
        products, pairs = (_product(names, kept) for names in (form.products, form.pairs))
        return max(values / VALUES, products / PRODUCTS, pairs / PAIRS)

    if all(_named(output, returned[place]) == returned[place] for place, output in outputs.items()):
        for name in form.cut.split():
            while budgets() > 1 and kept[name] > 1:
                before = budgets()
                kept[name] //= 2
                if budgets() > 0.9 * before:  # What is left lies along other axes.
                    break
    generator = torch.Generator().manual_seed(seed)
    cut = [name for name in lengths if kept[name] < lengths[name]]
    chosen = {name: spread(kept[name], lengths[name], generator) for name in cut}
    return _Places(budgets(), op, chosen, lengths) if chosen else Whole(budgets())


def _outputs(result: Any) -> dict[int, Tensor]:
    return tensors_among(result if isinstance(result, tuple) else (result,))


def _named(tensor: Tensor, axes: Axes) -> Axes:
    return axes if len(axes) == tensor.dim() else ()


def _lengths(tensors: Sequence[tuple[Tensor, Axes]]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for tensor, axes in tensors:
        for name, length in zip(_named(tensor, axes), tensor.shape, strict=False):
            lengths[name] = max(lengths.get(name, 0), length)
    return lengths


def _values_left(tensor: Tensor, axes: Axes, kept: Mapping[str, int]) -> int:
    if not _named(tensor, axes):
        return tensor.numel()
    return math.prod(min(kept[name], size) for name, size in zip(axes, tensor.shape, strict=True))


def _product(names: str, lengths: Mapping[str, int]) -> int:
    return math.prod(lengths[name] for name in names.split())


def spread(count: int, length: int, generator: torch.Generator) -> Tensor:
    """Choose places at both ends, where loops go wrong, and one from each stretch between them."""
    first, last = count // 4, max(count // 4, 1)
    between = count - first - last
    stretch = (length - first - last) // max(between, 1)
    middle = first + stretch * torch.arange(between)
    middle += torch.randint(max(stretch, 1), (between,), generator=generator)
    return torch.cat([torch.arange(first), middle, torch.arange(length - last, length)])
