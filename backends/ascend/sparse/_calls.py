"""mx_driving's three sparse convolutions, which take at most so many channels in one call."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat.backends._shared.layout import added, guarded, joined, pieces
from compat.backends.ascend._libraries import mx_driving

_MOST_CHANNELS = 1024


def calls() -> Any:
    return mx_driving["ops.sparse_functional"]


@outside_the_graph
def outdated() -> tuple[str, ...]:
    if _takes_a_table(calls().SubMConvFunction.forward):
        return ()
    return ("mx_driving before 26.0 has other sparse calls",)


@cache
def _takes_a_table(forward: Callable[..., Any]) -> bool:
    return "indices_offset" in inspect.signature(forward).parameters


def channels_within(values: int, rows: int) -> int:
    """The most channels for one call, if its rows must hold fewer than so many values."""
    return min(_MOST_CHANNELS, (values - 1) // max(rows, 1) // 16 * 16)


def in_tiles(
    convolve: Callable[[Tensor, Tensor], Tensor], features: Tensor, taps: Tensor, most: int
) -> Tensor:
    """`convolve` on at most so many channels in and out. `taps` is `[*kernel, in, out]`."""
    inputs = [part.contiguous() for part in pieces(features, most, 1)]

    def outputs_of(block: Tensor) -> Tensor:
        parts = zip(inputs, pieces(block, most, 3), strict=True)
        return added([guarded(convolve(rows, part.contiguous())) for rows, part in parts])

    return joined([outputs_of(block) for block in pieces(taps, most, 4)], 1)
