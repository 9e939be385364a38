"""Reads points' features at given indices."""

from torch import Tensor

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.fault_messages import bad_index
from compat._ops._checks.points import check_indices
from compat._ops._checks.tensors import check_integer


def check_unless_deferred(name: str, indices: Tensor, features: Tensor, points: int) -> bool:
    """Checks the indices, unless the device will. Returns whether it did."""
    # Empty features have no point to stand in for a stray one, or no result to show it in.
    if defers(indices) and features.numel() > 0:
        check_integer(name, indices)
        return False
    check_indices(name, indices, points)
    return True


def clamp_indices(op: str, indices: Tensor, points: int) -> tuple[Tensor, Tensor]:
    """Indices that are safe to read at, and which of the given ones were not."""
    safe = indices.clamp(0, points - 1)
    return safe, flag_invalid(safe == indices, bad_index(op))
