"""Sparse max pooling by spconv. Its average pool is left out, since that gradient is wrong."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.precision import widen
from compat.backends import Limit
from compat.backends._shared.vendor_autograd import with_safe_gradient
from compat.backends.geometry import Geometry
from compat.backends.upstream import backend
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._libraries import spconv
from compat.backends.upstream.sparse._limits import (
    GEOMETRY_LIMITS,
    HAS_CHANNELS,
    HAS_ROWS,
    SPCONV_DTYPES,
    declines_without_cuda,
)
from compat.backends.upstream.sparse._tables import Pairs, in_our_order, safely_on, tables_of


@backend.kernel(
    "sparse_max_pool",
    needs=spconv,
    declines=declines_without_cuda,
    dtypes=SPCONV_DTYPES,
    limits=[
        *GEOMETRY_LIMITS,
        HAS_CHANNELS,
        # spconv's table leaves out half of a submanifold's taps.
        Limit("no submanifold window", lambda geometry: geometry.kind != "submanifold"),
        HAS_ROWS,
        Limit("no repeated site", lambda geometry: tables_of(geometry).repeats is None),
    ],
    **after_triton(),
)
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    pairs = tables_of(geometry).pairs(implicit=False)
    output = _MaxPool.apply(widen(features).contiguous(), pairs)  # type: ignore[no-untyped-call]
    return in_our_order(with_safe_gradient(output), pairs).to(features.dtype)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, pairs: Pairs) -> Any:
        sites, *ctx.tables = pairs.parts
        with safely_on(features.device):
            output = spconv["pytorch.ops"].indice_maxpool(features, *ctx.tables, len(sites))
        ctx.save_for_backward(features, output)
        return with_safe_gradient(output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        with safely_on(grad.device):
            arguments = *ctx.saved_tensors, grad.contiguous(), *ctx.tables
            return spconv["pytorch.ops"].indice_maxpool_backward(*arguments), None
