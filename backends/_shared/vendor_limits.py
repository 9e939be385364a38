"""Limits that the kernels of several vendors have in common."""

from collections.abc import Callable
from inspect import signature

from torch import Tensor

from compat.backends import Limit


def _none_is_empty(*tensors: Tensor) -> bool:
    return all(tensor.numel() > 0 for tensor in tensors)


def _all_are_under_2_31(*tensors: Tensor) -> bool:
    return all(tensor.numel() < 2**31 for tensor in tensors)


NO_EMPTY_TENSOR = Limit("no empty tensor", _none_is_empty)
# The kernels find a value at an offset of 32 bits.
INPUTS_UNDER_2_31 = Limit("under 2^31 values in a tensor", _all_are_under_2_31)


def under_2_31(what: str, count: Callable[..., int]) -> Limit:
    """Return the limit that keeps a kernel's 32-bit offsets from overflowing.

    Args:
        what: What is counted, in words that can follow "under 2^31".
        count: Returns how many there are. It is given the op's arguments that it names.
    """
    names = " ".join(signature(count).parameters)
    return Limit(f"under 2^31 {what}", lambda *args: count(*args) < 2**31, of=names)
