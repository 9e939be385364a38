"""Translates between the original's arguments and results and those of the ops."""

from torch import Tensor


def reduction_named(reduce: str) -> str:
    """Return the ops' name for a reduction, of which the original has two for a sum."""
    return "sum" if reduce == "add" else reduce


def with_winners(reduced: tuple[Tensor, Tensor | None]) -> tuple[Tensor, Tensor]:
    """Return the result of a minimum or a maximum, which always has its winners."""
    values, winners = reduced
    assert winners is not None
    return values, winners
