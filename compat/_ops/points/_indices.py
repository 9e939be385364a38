"""Checks indices of points: at once, or on a device that checks without a wait."""

from torch import Tensor

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.fault_messages import bad_index
from compat._ops._checks.points import check_indices
from compat._ops._checks.tensors import check_integer


def check_unless_deferred(
    name: str, indices: Tensor, features: Tensor, points: int, least: int = 0
) -> bool:
    """Check the indices' values, unless the device will, and return whether they were checked."""
    # Empty features have no point to stand in for a stray one, or no result to show it in.
    if defers(indices) and features.numel() > 0:
        check_integer(name, indices)
        return False
    check_indices(name, indices, points, least)
    return True


def clamp_indices(op: str, indices: Tensor, points: int, least: int = 0) -> tuple[Tensor, Tensor]:
    """Return indices that are safe to read at, and flags of the strays, which raise later."""
    safe = indices.clamp(least, points - 1)
    return safe, flag_invalid(safe == indices, bad_index(op))
