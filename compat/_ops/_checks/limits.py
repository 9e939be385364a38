"""The limits of size that docs/limits.md states. They refuse a slip before memory runs out."""

import math

import torch

from compat._base.torch_private import is_jit_tracing

MAX_COUNT = 2**31 - 1
MAX_VALUES = 2**35
MAX_PAIRS = 2**42
MAX_SUPPRESSED_BOXES = 2**22
MAX_TAPS = 2**16
MAX_GROUP = 2**16
MAX_FURTHEST_POINTS = 2**24
MAX_BINS = 2**12
MAX_BIN_SAMPLES = 2**8
MAX_DISPLACEMENT = 2**9
MAX_LABELS = 2**24


def check_values(name: str, *sizes: int) -> None:
    """Refuse a result or a table whose `sizes` multiply to more than `MAX_VALUES`."""
    check_product(name, sizes, "values", MAX_VALUES)


def check_pairs(name: str, *sizes: int) -> None:
    """Refuse a search whose `sizes` multiply to more than `MAX_PAIRS` comparisons."""
    check_product(name, sizes, "pairs", MAX_PAIRS)


def check_product(name: str, sizes: tuple[int, ...], unit: str, most: int) -> None:
    """Raise `ValueError` if `sizes` multiply to more than `most`, unless torch is compiling."""
    # In a graph, the comparison would put a bound on each dynamic size, which export refuses.
    if torch.compiler.is_compiling() or is_jit_tracing():
        return
    # An empty axis excuses nothing, since kernels build tables over the others.
    if math.prod([size or 1 for size in sizes]) > most:
        amount = " x ".join(f"{size:,}" for size in sizes)
        raise ValueError(f"{name} would take {amount} {unit}, and the limit is {most:,}")
