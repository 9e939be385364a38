"""Moves a call's numbers a little, which shows what rounding may do to its results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.dispatch._contract import contract_of
from compat.dispatch._definition import Definition

_VALUES_FOR_A_MEDIAN = 10_000


def shaken(
    op: Definition, args: Sequence[Any], amount: float, amount_for_positions: float, seed: int
) -> tuple[Any, ...]:
    """Return the arguments in at least float32, each number moved by up to that share of its size.

    With the same seed, amounts of the other sign move each number the other way.
    """
    generator, positions = torch.Generator().manual_seed(seed), op.form.positions.split()

    def shake(name: str, arg: Any) -> Any:
        if not (isinstance(arg, Tensor) and arg.is_floating_point()):
            return arg
        values = widen(arg.detach())
        if name in positions:
            step = amount_for_positions * (values.abs() + op.form.origin)
        else:
            step = amount * (values.abs() + _typical_size(values))  # So that zeros move too.
        noise = torch.rand(values.shape, dtype=torch.float32, generator=generator) * 2 - 1
        return (values + step * noise.to(values.device)).requires_grad_(arg.requires_grad)

    return tuple(map(shake, contract_of(op.name).names, args))


def _typical_size(values: Tensor) -> float:
    some = values.flatten()[:: values.numel() // _VALUES_FOR_A_MEDIAN + 1].cpu().abs()
    return float(some[some > 0].median()) if some.any() else 1
