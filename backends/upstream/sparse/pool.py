from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.precision import widen
from compat.backends._shared.layout import guarded
from compat.backends.geometry import Geometry
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import spconv
from compat.backends.upstream.sparse._spconv import DTYPES, LIMITS, in_our_order, spconv_declines
from compat.backends.upstream.sparse._tables import (
    Pairs,
    safely_on,
    tables_of,
)


def _pool_declines(features: Tensor, geometry: Geometry) -> Iterator[str]:
    reasons = list(spconv_declines(features, geometry))
    if not reasons and geometry.kind == "submanifold":
        reasons.append("spconv's table leaves out half of a submanifold's taps")
    if not reasons and tables_of(geometry).repeats is not None:
        reasons.append("rows share a site")
    yield from reasons


@backend.kernel(
    "sparse_max_pool",
    declines=_pool_declines,
    needs=spconv,
    dtypes=DTYPES,
    limits=f"{LIMITS}; strided, with no repeated site",
)
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    pairs = tables_of(geometry).pairs(implicit=False)
    output = _MaxPool.apply(widen(features).contiguous(), pairs)  # type: ignore[no-untyped-call]
    return in_our_order(guarded(output), pairs).to(features.dtype)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, pairs: Pairs) -> Any:
        sites, *ctx.tables = pairs.parts
        with safely_on(features.device):
            output = spconv["pytorch.ops"].indice_maxpool(features, *ctx.tables, len(sites))
        ctx.save_for_backward(features, output)
        return guarded(output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        with safely_on(grad.device):
            arguments = *ctx.saved_tensors, grad.contiguous(), *ctx.tables
            return spconv["pytorch.ops"].indice_maxpool_backward(*arguments), None
