"""Finds mx_driving's three sparse convolutions, and cuts a layer's channels to fit them."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat.backends._shared.layout import added, joined, pieces
from compat.backends._shared.vendor_autograd import with_safe_gradient
from compat.backends.ascend._libraries import mx_driving

_MOST_CHANNELS = 1024


def sparse_calls() -> Any:
    """Return the module of mx_driving that holds its sparse convolutions."""
    return mx_driving["ops.sparse_functional"]


@outside_the_graph
def missing_sparse_calls() -> tuple[str, ...]:
    """Return the reason, if any, why the installed mx_driving is too old for our sparse calls."""
    if _takes_a_table(sparse_calls().SubMConvFunction.forward):
        return ()
    return ("mx_driving before 26.0 has other sparse calls",)


@cache
def _takes_a_table(forward: Callable[..., Any]) -> bool:
    return "indices_offset" in inspect.signature(forward).parameters


def channels_within(values: int, rows: int) -> int:
    """Return the most channels for one call, if its `rows` must hold fewer than `values` values."""
    return min(_MOST_CHANNELS, (values - 1) // max(rows, 1) // 16 * 16)


def in_tiles(
    convolve: Callable[[Tensor, Tensor], Tensor], features: Tensor, taps: Tensor, most: int
) -> Tensor:
    """Run `convolve` on at most `most` channels in and out at a time, and combine the results.

    `taps` is `[*kernel, in, out]`.
    """
    inputs = [part.contiguous() for part in pieces(features, most, 1)]

    def outputs_of(block: Tensor) -> Tensor:
        parts = zip(inputs, pieces(block, most, 3), strict=True)
        return added(
            [with_safe_gradient(convolve(rows, part.contiguous())) for rows, part in parts]
        )

    return joined([outputs_of(block) for block in pieces(taps, most, 4)], 1)
