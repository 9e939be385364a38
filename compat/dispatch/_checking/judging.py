"""Decides whether rounding can account for the difference between two sets of results."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.precision import widen

Results = dict[str, Tensor]

_SHAKES = 6
# How many times the movement under shaking is allowed: for one value, and for a whole result.
_FOR_A_VALUE, _FOR_A_RESULT = 4, 2
_OVERFLOW_MARGIN = 16


class Precision(NamedTuple):
    """The error that a right kernel's arithmetic may cause."""

    share: float  # Of a result's largest value, for any one value; of its norm, for all of them.
    rounding: float  # Of each number that goes in.
    rounding_of_positions: float


def _float_dtypes(args: Sequence[Any]) -> set[torch.dtype]:
    dtypes = {arg if isinstance(arg, torch.dtype) else getattr(arg, "dtype", None) for arg in args}
    return {dtype for dtype in dtypes if dtype is not None and dtype.is_floating_point}


def precision_of(args: Sequence[Any], uses_tf32: bool) -> Precision:
    """Return the precision of a call, from the coarsest of its dtypes."""
    floats = _float_dtypes(args)
    if floats == {torch.float64}:
        return Precision(1e-9, 2**-48, 2**-48)
    fine = 2**-19  # 16 steps of float32, in which every kernel places its samples.
    if torch.bfloat16 in floats:
        return Precision(2e-2, 2**-8, fine)
    if torch.float16 in floats:
        return Precision(8e-3, 2**-11, fine)
    if uses_tf32:
        return Precision(3e-3, 2**-11, fine)
    return Precision(5e-4, fine, fine)


class Gap:
    """How one result differs from the trusted one, and how far shaking has moved the latter."""

    def __init__(self, actual: Tensor, expected: Tensor, precision: Precision) -> None:
        self._actual, self._expected, self._share = actual, expected, precision.share
        self._movement = torch.zeros((), dtype=torch.float32)
        self.is_float = expected.is_floating_point()

    def allow_for(self, shaken: Tensor) -> None:
        """Note how far the trusted result moves when its inputs are shaken."""
        if shaken.shape == self._expected.shape:
            self._movement = _distance(shaken, self._expected).maximum(self._movement)

    def share_of_values_off(self) -> float:
        """Return the share of the values whose error only the movement accounts for."""
        return float((self._errors > self._share * self._scales[0]).float().mean())

    def has_jumped(self) -> bool:
        """Tell whether shaking has moved a value as far as a fault would, as it does at a tie."""
        return float(self._movement.max()) > self._share * self._scales[0] / 2

    def description(self) -> str:
        """Describe the error that is still unaccounted for, or return ""."""
        actual, expected, movement = self._actual, self._expected, self._movement
        if actual.shape != expected.shape:
            return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
        if expected.numel() == 0:
            return ""
        errors = self._errors
        if not self.is_float:
            wrong = int(torch.count_nonzero(errors > movement))
            return f"{wrong} of its integers differ" if wrong else ""
        largest, size = self._scales
        # One value may by chance move little, so each is also allowed what is usual.
        is_off = errors > self._share * largest + _FOR_A_VALUE * (movement + movement.median())
        if wrong := int(torch.count_nonzero(is_off)):
            worst = float(errors[is_off].max())
            return f"{wrong} values are off, by up to {worst:.3g} at a scale of {largest:.3g}"
        if (error := _norm(errors)) > self._share * size + _FOR_A_RESULT * _norm(movement):
            return f"its norm is {size:.3g}, and that of its error {error:.3g}"
        return ""

    @cached_property
    def _scales(self) -> tuple[float, float]:
        """The largest of the finite expected values, and their norm."""
        if not self.is_float:
            return 0, 0
        finite = self._expected.nan_to_num(0, 0, 0).abs_()
        return float(finite.max()), _norm(finite)

    @cached_property
    def _errors(self) -> Tensor:
        errors = _distance(self._actual, self._expected)
        if self._actual.is_floating_point():  # A device may flush subnormal numbers to zero.
            errors.sub_(torch.finfo(self._actual.dtype).smallest_normal).clamp_(min=0)
        return errors


def _distance(first: Tensor, second: Tensor) -> Tensor:
    """Return each value's error, which is infinite where only one side is NaN or infinite."""
    if not second.is_floating_point():
        return (first != second).float()
    distance = widen(first).sub(second).abs_()
    if distance.numel() and not distance.max().isfinite():
        are_same = (first == second) | (first.isnan() & second.isnan())
        distance.nan_to_num_(math.inf, math.inf).masked_fill_(are_same, 0)
    return distance


def _norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values, dtype=torch.float64))


def gaps_between(actual: Results, expected: Results, precision: Precision) -> dict[str, Gap]:
    """Return a gap for each result that differs by more than the precision's share."""
    gaps = {name: Gap(value, expected[name], precision) for name, value in actual.items()}
    return _unexplained(gaps)


def left_after_shaking(
    gaps: dict[str, Gap], run_shaken: Callable[[int, int], Results]
) -> dict[str, Gap]:
    """Return the gaps that remain after `run_shaken(seed, sign)` has had its turns.

    Where a sum cancels, it moves by as much as its terms' rounding. A value on an edge crosses it
    under one of the two signs.
    """
    for seed in range(_SHAKES):
        if not gaps:
            break
        for sign in (1, -1):
            results = run_shaken(seed, sign)
            for name, gap in gaps.items():
                gap.allow_for(results[name])
        gaps = _unexplained(gaps)
    return gaps


def _unexplained(gaps: dict[str, Gap]) -> dict[str, Gap]:
    return {name: gap for name, gap in gaps.items() if gap.description()}


def misfit(actual: Results, expected: Results, args: Sequence[Any]) -> str:
    """Name a result that is missing or has another dtype, or return ""."""
    if missing := expected.keys() - actual.keys():
        return f"it does not give {', '.join(sorted(missing))}"
    halves = {dtype for dtype in _float_dtypes(args) if dtype.itemsize == 2}
    for name, value in expected.items():
        # The host had float32 in place of these.
        allowed = {value.dtype, *(halves if value.dtype == torch.float32 else ())}
        if actual[name].dtype not in allowed:
            right = " or ".join(sorted(map(str, allowed)))
            return f"{name}: its dtype is {actual[name].dtype}, not {right}"
    return ""


def share_of_safe_range(actual: Results, expected: Results, prefix: str) -> float:
    """Measure how near to overflow the results are whose names start with `prefix`.

    Past 1, a right kernel could overflow on its way to them.
    """
    limits = [torch.finfo(value.dtype).max for value in _floats(actual.values())]
    chosen = _floats(value for name, value in expected.items() if name.startswith(prefix))
    # Minus infinity is the logarithm of an empty sum, and no sign of overflow.
    finite = [value.masked_fill(value == -math.inf, 0) for value in chosen if value.numel()]
    sizes = [float(value.abs().max()) for value in finite]
    if any(map(math.isnan, sizes)):
        return math.inf
    return max(sizes) / min(limits) * _OVERFLOW_MARGIN if sizes else 0


def _floats(values: Iterable[Tensor]) -> list[Tensor]:
    return [value for value in values if value.is_floating_point()]
