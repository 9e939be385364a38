"""Conversions between rows of sites and dense tensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.custom_ops import Gradients, library_op
from compat._base.errors import BadValueError
from compat._base.exporting import builds_a_graph, is_exporting_to_onnx
from compat._base.torch_private import check_as_it_runs, is_jit_tracing
from compat._ops._checks.limits import check_values
from compat._ops._checks.tensors import check_same_device, check_tensor
from compat._ops.sparse._graph_sites import live_sites, with_a_ticket
from compat._ops.sparse.sites import Carried, read_sites
from compat.backends._shared.sparse.site_keys import site_keys
from compat.backends._shared.sparse.site_runs import first_at_site, has_ai_cpu
from compat.backends._shared.sparse.sites import Sites


def to_dense(
    features: Tensor,
    indices: Tensor,
    shape: Sequence[int],
    batch_size: int,
    channels_first: bool,
    carried: Carried | None = None,
) -> Tensor:
    """Return a dense tensor of zeros with each row of `features`, of any dtype, at its site.

    It is `[batch, channels, *shape]` if `channels_first`, and otherwise
    `[batch, *shape, channels]`. Of rows that share a site, the last stays.
    """
    sites, outside = read_sites(indices, shape, batch_size, carried)
    _check_rows(features, indices, shape, batch_size)
    if is_exporting_to_onnx():
        return _by_elements(features, sites, channels_first)
    if builds_a_graph():
        own, ticket = with_a_ticket(sites)
        return _dense_in_a_graph(features, own, ticket, list(shape), batch_size, channels_first)[0]
    if not sites.ordered:
        features = _as_the_last_at_its_site(features, sites)
    return _placed(features, sites, outside, channels_first)


def _check_rows(features: Tensor, indices: Tensor, shape: Sequence[int], batch_size: int) -> None:
    check_tensor("features", features)
    if features.dim() != 2 or is_known(features.shape[0] != indices.shape[0]):
        raise BadValueError(
            f"indices has {len(indices)} rows, so features must have shape "
            f"[{len(indices)}, channels], not {list(features.shape)}"
        )
    check_same_device(features=features, indices=indices)
    check_values("the dense tensor", batch_size, features.shape[1], *shape)


def _placed(features: Tensor, sites: Sites, outside: Tensor | None, channels_first: bool) -> Tensor:
    """Return the dense tensor of rows that are equal wherever they share a site."""
    batch_size, shape = sites.batch_size, sites.shape
    if outside is not None and features.is_floating_point():
        features = features.masked_fill(outside.any(), torch.nan)
    if has_ai_cpu(features.device):
        dense = _by_whole_rows(features, sites)
        return dense.movedim(-1, 1).contiguous() if channels_first else dense
    samples, *axes = sites.indices.long().unbind(1)
    if channels_first:
        dense = features.new_zeros(batch_size, features.shape[1], *shape)
        places: list[Tensor | slice] = [samples, slice(None), *axes]
        dense[tuple(places)] = features
    else:
        dense = features.new_zeros(batch_size, *shape, features.shape[1])
        dense[(samples, *axes)] = features
    return dense


def _fake_dense(
    features: Tensor, shape: Sequence[int], batch_size: int, channels_first: bool
) -> tuple[Tensor, Tensor]:
    rows, channels = features.shape
    sizes = (channels, *shape) if channels_first else (*shape, channels)
    return features.new_empty(batch_size, *sizes), features.new_empty(rows, dtype=torch.bool)


def _save_places(
    ctx: Any, result: tuple[Tensor, Tensor], sites: Tensor, channels_first: bool
) -> None:
    ctx.save_for_backward(sites, result[1])
    ctx.channels_first = channels_first


def _dense_backward(ctx: Any, grad: Tensor, unused: Tensor) -> Gradients:
    sites, is_last = ctx.saved_tensors
    cells = grad.movedim(1, -1) if ctx.channels_first else grad
    return {"features": torch.where(is_last[:, None], cells[sites.long().unbind(1)], 0)}


@library_op("sparse_to_dense", fake=_fake_dense, save=_save_places, backward=_dense_backward)
def _dense_in_a_graph(
    features: Tensor,
    sites: Tensor,
    ticket: Tensor,
    shape: Sequence[int],
    batch_size: int,
    channels_first: bool,
) -> tuple[Tensor, Tensor]:
    """Return the dense tensor, and whether each row is the last at its site."""
    _check_rows(features, sites, shape, batch_size)
    live = live_sites(sites, ticket)
    last = rows = torch.arange(len(sites), device=sites.device)
    if not live.sites.ordered:
        last = _last_at_site(live.sites)
        features = features.index_select(0, last)
    return _placed(features, live.sites, live.outside, channels_first), last == rows


def _by_elements(features: Tensor, sites: Sites, channels_first: bool) -> Tensor:
    """Return the dense tensor by one `ScatterElements`, which writes its rows in their order."""
    keys = site_keys(sites.indices.unbind(1), (1, *sites.shape))
    batch: Any = sites.batch_size
    if isinstance(batch, Tensor):  # Only a 64-bit tensor can be a size of the traced graph.
        batch = batch.long() if is_jit_tracing() else batch.item()
    cells = features.new_zeros(batch * math.prod(sites.shape), features.shape[1])
    dense = cells.scatter(0, keys[:, None].expand_as(features), features)
    dense = dense.view(-1, *sites.shape, features.shape[1])
    axes = range(1, len(sites.shape) + 1)
    return dense.permute(0, len(sites.shape) + 1, *axes).contiguous() if channels_first else dense


def _by_whole_rows(features: Tensor, sites: Sites) -> Tensor:
    """Return the dense tensor with channels last, which keeps the work off an NPU's AI CPU."""
    cells = features.new_zeros(math.prod(sites.limits), features.shape[1])
    cells.index_copy_(0, site_keys(sites.indices.unbind(1), sites.limits), features)
    return cells.view(*sites.limits, features.shape[1])


def _as_the_last_at_its_site(features: Tensor, sites: Sites) -> Tensor:
    """Give rows that share a site the last one's values, since dropping the others would wait."""
    last = _last_at_site(sites)
    is_last = last == torch.arange(len(last), device=last.device)
    return torch.where(is_last[:, None], features, features.detach().index_select(0, last))


def _last_at_site(sites: Sites) -> Tensor:
    if has_ai_cpu(sites.indices.device):
        return len(sites.indices) - 1 - first_at_site(sites.indices.flip(0), sites.limits).flip(0)
    keys = site_keys(sites.indices.unbind(1), sites.limits)
    ranked, order = keys.sort(stable=True)
    return order[torch.searchsorted(ranked, keys, right=True) - 1]


def from_dense(dense: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features and sorted int32 indices of the sites where any channel is not 0.

    `dense` is `[batch, *axes, channels]`.
    """
    check_tensor("the dense input", dense)
    if dense.dim() < 3:
        raise ValueError(
            f"the dense input must have shape [batch, *axes, channels], not {list(dense.shape)}"
        )
    indices = (dense != 0).any(-1).nonzero()
    if is_exporting_to_onnx() and not is_jit_tracing():
        check_as_it_runs(indices.shape[0] >= 1)  # A batch norm asks. The graph also takes none.
    return dense[indices.unbind(1)], indices.int().contiguous()
