from typing import Any

import torch
from torch import Tensor

from compat.backends._precision import widen
from compat.backends._segments import raise_to_largest
from compat.backends._sparse_pairs import pairs_of
from compat.backends.geometry import Geometry
from compat.backends.reference import backend


class _WindowMax(torch.autograd.Function):
    """Torch's own maximum shares the gradient between ties, and spconv's gives each all of it."""

    @staticmethod
    def forward(members: Tensor, windows: Tensor, rows: int) -> Tensor:
        return raise_to_largest(members.new_zeros(rows, members.shape[1]), members, windows)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        members, windows, _ = inputs
        ctx.save_for_backward(members == output[windows], windows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        is_largest, windows = ctx.saved_tensors
        return torch.where(is_largest, grad[windows], 0), None, None


@backend.kernel("sparse_max_pool")
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    pairs = pairs_of(geometry)
    members = widen(features).index_select(0, pairs.in_rows)
    rows = len(geometry.out_indices)
    largest: Tensor = _WindowMax.apply(members, pairs.out_rows, rows)  # type: ignore[no-untyped-call]
    return largest.to(features.dtype)


@backend.kernel("sparse_avg_pool")
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    pairs, rows = pairs_of(geometry), len(geometry.out_indices)
    members = widen(features).index_select(0, pairs.in_rows)
    sums = members.new_zeros(rows, features.shape[1]).index_add_(0, pairs.out_rows, members)
    counts = members.new_zeros(rows).index_add_(0, pairs.out_rows, members.new_ones(len(members)))
    return (sums / counts[:, None]).to(features.dtype)
