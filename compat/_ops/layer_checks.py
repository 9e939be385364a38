"""Checks of the settings and index tensors that mmcv's layers take."""

from collections.abc import Collection, Sequence
from numbers import Integral

import torch
from torch import Tensor

from compat.backends._library import library_op

IntOrPair = int | Sequence[int]


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")


def int_pair(name: str, value: IntOrPair, least: int = 1) -> tuple[int, int]:
    values = value if isinstance(value, Sequence) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be one integer or two, not {value}")
    for each in values:
        check_count(name, each, least)
    return int(values[0]), int(values[1])


@library_op(
    "indices_between", fake=lambda indices, *_: indices.new_empty(indices.shape, dtype=torch.int64)
)
def indices_between(indices: Tensor, name: str, low: int, high: int) -> Tensor:
    """An int64 copy. It reads values, so it is an op: compiled programs keep the check."""
    outside = (indices < low) | (indices > high)
    if outside.any():
        raise ValueError(
            f"{name} must lie in [{low}, {high}], but holds {int(indices[outside][0])}"
        )
    return indices.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
