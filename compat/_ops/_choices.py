"""Compares the sequences of choices that two kernels made, for the self-check."""

from torch import Tensor


def first_difference(actual: Tensor, expected: Tensor) -> int:
    """Return the first place at which two lists differ, or else the shorter one's length."""
    shared = min(len(actual), len(expected))
    return int((actual[:shared] == expected[:shared]).cumprod(0).sum())
