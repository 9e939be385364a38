"""Checks of the settings and index tensors that mmcv's layers take."""

import operator
from collections.abc import Collection, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import defers, flag_invalid
from compat._base.errors import BadTypeError, BadValueError
from compat._base.exporting import is_followed, setting_of
from compat._base.torch_private import check_as_it_runs, is_jit_tracing
from compat._ops._checks.limits import MAX_COUNT

IntOrPair = int | Sequence[int]


def whole_number(name: str, value: Any, least: int = 1, most: int = MAX_COUNT) -> int:
    """Return `value` as an int, once it is known to be an integer from `least` to `most`."""
    if type(value) is Tensor and not value.is_floating_point() and value.numel() == 1:
        value = setting_of(name, value)
    try:
        number = value if isinstance(value, int) else operator.index(value)
    except TypeError:
        raise BadTypeError(f"{name} must be an integer, not {value!r}") from None
    if number < least:
        raise BadValueError(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise ValueError(f"{name} is {number:,}, and the limit is {most:,}")
    return number


def whole_size(name: str, value: Any) -> int:
    """Return `whole_number` from 0, but leave dynamic a size that an ONNX export is following."""
    if not is_followed(value):
        return whole_number(name, value, 0)
    if isinstance(value, Tensor) and is_jit_tracing():
        value = value.long().reshape(())
    elif isinstance(value, Tensor):
        value = value.long().item()
        check_as_it_runs(value >= 0)
    return cast("int", value)


def positive_length(name: str, value: float) -> float:
    """Return `value` as a float, once it is known to be over 0 and finite in float32."""
    if not 0 < value <= torch.finfo(torch.float32).max:
        raise BadValueError(f"{name} must be positive and finite, not {value}")
    return float(value)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `ValueError` unless `value` is one of `choices`."""
    if value not in choices:
        raise BadValueError(f"{name} must be one of {list(choices)}, not {value!r}")


def int_pair(name: str, value: IntOrPair, least: int = 1, most: int = MAX_COUNT) -> tuple[int, int]:
    """Return two integers from `least` to `most`, given two or one that stands for both."""
    if isinstance(value, tuple):  # Layers pass these, and asking `Sequence` is slow.
        values = value
    elif isinstance(value, int):  # Dynamo cannot ask a dynamic int for an attribute.
        values = (value, value)
    elif isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1:
        values = tuple(value)
    else:
        values = (value, value)
    if len(values) != 2:
        raise BadValueError(f"{name} must be one integer or two, not {value!r}")
    return whole_number(name, values[0], least, most), whole_number(name, values[1], least, most)


@library_op(
    "indices_between",
    fake=lambda indices: indices.new_empty(indices.shape, dtype=torch.int64),
    in_onnx=lambda indices: indices.long(),
)
def indices_between(indices: Tensor, name: str, low: int, high: int) -> Tensor:
    """Return an int64 copy of `indices`, once all are known to lie in `[low, high]`.

    It reads values, so it is a `torch.library` op: compiled programs keep the check.
    """
    copy = indices.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    if copy.is_cpu and copy.numel():  # A CPU finds the extremes in a tenth of the time.
        least, most = copy.aminmax()
        if low <= int(least) and int(most) <= high:
            return copy
    outside = (indices < low) | (indices > high)
    if outside.any():
        raise BadValueError(
            f"{name} must lie in [{low}, {high}], but holds {int(indices[outside][0])}"
        )
    return copy


def check_or_clamp_indices(
    indices: Tensor, name: str, low: int, high: int, fault: str
) -> tuple[Tensor, Tensor | None]:
    """Return int64 indices that lie in `[low, high]`, and flags of those that strayed.

    On most devices a stray index raises now, and the flags are `None`. One that checks without a
    wait clamps the indices instead, and a later call raises the message `fault`.
    """
    if not defers(indices) or high < low:
        return indices_between(indices, name, low, high), None
    clamped = indices.long().clamp(low, high).contiguous()
    return clamped, flag_invalid(clamped == indices, fault)
