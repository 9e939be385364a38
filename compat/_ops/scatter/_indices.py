"""Checks the values of an index or of pointers: at once, or on a GPU without a wait.

Each check also returns a flag for `spoiled`, which is `None` where a fault raises at once.
"""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import defers, flag_invalid
from compat._base.exporting import is_exporting_to_onnx
from compat._base.fault_messages import BAD_GROUP, BAD_POINTERS
from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.settings import whole_size


def count_groups(index: Tensor, most: int = MAX_COUNT) -> int:
    """Return one more than the largest entry of `index`, all of which must lie in `[0, most)`."""
    if is_exporting_to_onnx():
        count = torch.cat([index.flatten().long() + 1, index.new_zeros(1).long()]).max()
        return whole_size("the number of groups", count)
    if index.numel() == 0:
        return 0
    low, high = torch.stack([index.min(), index.max()]).tolist()
    if low < 0 or high >= most:
        raise ValueError(f"index must lie in [0, {most:,}), but holds {low if low < 0 else high}")
    return int(high) + 1


def checked_index(index: Tensor, count: int, src: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return `index` as int64 that is safe to use with `count` groups, and the flag."""
    if not _can_defer(src) or count == 0:
        return _index_below(index, count), None
    safe = index.long().clamp(0, count - 1)
    return safe, flag_invalid((safe == index).all(), BAD_GROUP)


def checked_pointers(
    indptr: Tensor, dim: int, length: int, src: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Return `indptr` as int64 that never falls along `dim` or passes `length`, and the flag."""
    if not _can_defer(src):
        return _rising_pointers(indptr, dim, length), None
    invalid = flag_invalid(_are_pointers(indptr, dim, length), BAD_POINTERS)
    return indptr.long().masked_fill(invalid, 0), invalid


def spoiled(result: Tensor, invalid: Tensor | None) -> Tensor:
    """Return `result`, or NaN throughout if the device has found a fault."""
    return result if invalid is None else result.masked_fill(invalid, torch.nan)


def _can_defer(src: Tensor) -> bool:
    # Integers have no NaN to show a fault by.
    return defers(src) and src.is_floating_point() and src.numel() > 0


def _are_pointers(indptr: Tensor, dim: int, length: int) -> Tensor:
    return ((indptr >= 0) & (indptr <= length)).all() & (indptr.diff(dim=dim) >= 0).all()


def _copy(index: Tensor) -> Tensor:
    return index.to(torch.int64, copy=True, memory_format=torch.contiguous_format)


# These two read values, so they are `torch.library` ops: compiled programs keep the checks.
@library_op("index_below", fake=lambda index: _copy(index), in_onnx=lambda index: index.long())
def _index_below(index: Tensor, count: int) -> Tensor:
    count_groups(index, count)
    return _copy(index)


@library_op(
    "rising_pointers", fake=lambda indptr: _copy(indptr), in_onnx=lambda indptr: indptr.long()
)
def _rising_pointers(indptr: Tensor, dim: int, length: int) -> Tensor:
    if not _are_pointers(indptr, dim, length):
        outside = indptr[(indptr < 0) | (indptr > length)]
        if len(outside) > 0:
            raise ValueError(f"indptr must lie in [0, {length:,}], but holds {int(outside[0])}")
        raise ValueError("indptr must never fall along its last axis")
    return _copy(indptr)
