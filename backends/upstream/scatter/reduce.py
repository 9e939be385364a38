"""Reductions over groups by the installed torch_scatter."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends import Limit
from compat.backends._shared.scatter.reduce import (
    PICKS,
    UNTRANSFORMED,
    Reduced,
    first_largest_by,
    group_sizes,
    ranks_of,
    segments_of_rows,
    sum_by,
    take_winners,
)
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31, NO_EMPTY_TENSOR, under_2_31
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import torch_scatter

_LIMITS = [
    Limit(
        "a call outside torch.compile and torch.export", lambda: not torch.compiler.is_compiling()
    ),
    UNTRANSFORMED,
    NO_EMPTY_TENSOR,
    INPUTS_UNDER_2_31,
    Limit("floating values", lambda src: src.is_floating_point()),
]


@outside_the_graph
def _is_built_for_cuda() -> bool:
    return bool(torch_scatter[""].cuda_version != -1)


def _declines(src: Tensor, *others: object) -> Iterator[str]:
    if not src.is_cpu and not (src.is_cuda and _is_built_for_cuda()):
        yield f"this torch_scatter is not built for {src.device.type}"


@backend.kernel(
    "scatter_reduce",
    needs=torch_scatter,
    declines=_declines,
    limits=[
        *_LIMITS,
        under_2_31("values in the result", lambda src, count: count * src.shape[1]),
    ],
)
def scatter_reduce(src: Tensor, index: Tensor, count: int, reduction: str) -> Reduced:
    if reduction in PICKS:
        # On a GPU its own winner is any of the equals, so a second maximum finds the first.
        winners = first_largest_by(_raise_floor, widen(ranks_of(src, reduction)), index, count)
        return take_winners(src, winners), winners
    values = torch_scatter[""].scatter_sum(widen(src), index, 0, None, count)
    if reduction == "mean":  # Its own counts in the dtype of `src`.
        values = values / group_sizes(index, count).clamp(min=1)[:, None]
    return values.to(src.dtype), None


def _raise_floor(floor: Tensor, rows: Tensor, index: Tensor) -> Tensor:
    raised: Tensor = torch_scatter[""].scatter_max(rows, index, 0, floor)[0]
    return raised


@backend.kernel(
    "segment_reduce",
    needs=torch_scatter,
    declines=_declines,
    limits=[
        *_LIMITS,
        Limit("a segment", lambda indptr: indptr.shape[0] > 1),
        under_2_31("values in the result", lambda src, indptr: indptr.shape[0] * src.shape[1]),
        Limit(
            "at most 32 bits for a minimum or a maximum",
            lambda src, reduction: reduction not in PICKS or src.dtype != torch.float64,
        ),
    ],
)
def segment_reduce(src: Tensor, indptr: Tensor, reduction: str) -> Reduced:
    rows = src.shape[0]
    if reduction in PICKS:
        # It starts from its dtype's lowest number, and names any row if nothing beats that.
        largest, found = torch_scatter[""].segment_max_csr(
            ranks_of(src, reduction).double(), indptr
        )
        winners = torch.where(largest > torch.finfo(torch.float64).min, found, rows)
        return take_winners(src, winners), winners

    # Its own gradient leaves the rows outside all segments unwritten.
    def spread(grad: Tensor) -> Tensor:
        if reduction == "mean":
            grad = grad / indptr.diff().clamp(min=1)[:, None]
        return pad(grad, (0, 0, 1, 1)).index_select(0, segments_of_rows(indptr, rows))

    call = torch_scatter[""].segment_csr
    values = sum_by(lambda wide: call(wide, indptr, None, reduction), spread, widen(src))
    return values.to(src.dtype), None
