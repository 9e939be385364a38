"""Sums and joins of several sparse tensors on one grid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.errors import BadValueError
from compat._base.exporting import builds_a_graph, is_exporting_to_onnx
from compat._base.torch_private import check_as_it_runs
from compat._ops._checks.tensors import check_same_device
from compat._ops.scatter.dynamic import dynamic_scatter
from compat._ops.scatter.reduce import scatter_reduce
from compat._ops.sparse.sites import check_features, checked_indices
from compat._ops.sparse.snapshot import require_same_sites, same_sites
from compat.backends._shared.sparse.site_keys import distinct_sites
from compat.backends._shared.sparse.site_runs import group_sites


def add_rows(left: Tensor, right: Tensor) -> Tensor:
    """Add two sparse tensors' features row by row, never spreading one row over many."""
    if is_known(left.shape[0] != right.shape[0]):
        raise ValueError(
            f"cannot add tensors of {len(left)} and {len(right)} rows row by row; "
            "sparse_add sums over different sites"
        )
    if builds_a_graph():
        check_as_it_runs(left.shape[0] == right.shape[0])
    return left + right


def add_aligned(features: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    """Add the features of sparse tensors that have the same sites in the same order."""
    features = _aligned(features, indices)
    _check_channels(features)
    return sum(features[1:], features[0])


def join_aligned(features: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    """Concatenate the channels of sparse tensors that have the same sites in the same order."""
    return torch.cat(_aligned(features, indices), 1)


def add_over_union(
    features: Sequence[Tensor], indices: Sequence[Tensor], shape: Sequence[int], batch_size: int
) -> tuple[Tensor, Tensor]:
    """Return the sum of all the tensors' rows at each site, and the distinct sites, sorted."""
    indices = [checked_indices(sites, shape, batch_size) for sites in indices]
    _check_operands(features, indices)
    _check_channels(features)
    rows, sites = torch.cat(list(features)), torch.cat(indices)
    if is_exporting_to_onnx():
        sums, union, *_ = dynamic_scatter(rows, sites, "sum")
        return sums, union
    union, places = distinct_sites(sites, (batch_size, *shape))
    wide = rows.to(torch.promote_types(rows.dtype, torch.float32))
    sums = wide.new_zeros(len(union), wide.shape[1]).index_add_(0, places, wide)
    return sums.to(rows.dtype), union


def _check_operands(features: Sequence[Tensor], indices: Sequence[Tensor]) -> None:
    for rows, sites in zip(features, indices, strict=True):
        check_features(rows, sites)
    check_same_device(**{f"tensor {place}": rows for place, rows in enumerate(features)})


def _check_channels(features: Sequence[Tensor]) -> None:
    channels = [rows.shape[1] for rows in features]
    if any(count != channels[0] for count in channels):
        raise BadValueError(f"the tensors must have the same channels, but have {channels}")


def _aligned(features: Sequence[Tensor], indices: Sequence[Tensor]) -> list[Tensor]:
    """Return the features, once all their sites are known to be the same."""
    _check_operands(features, indices)
    checked = list(features)
    for place, sites in enumerate(indices):
        if same_sites(indices[0], sites, may_miss=True) or is_exporting_to_onnx():
            continue
        own, first = ("", "") if builds_a_graph() else map(_rows_of, (sites, indices[0]))
        message = (
            f"the tensors must have the same sites in the same order, but tensor {place}{own} "
            f"differs from tensor 0{first}; "
            "sparse_add and AddTableMisaligned sum over different sites"
        )
        checked[place] = require_same_sites(checked[place], indices[0], sites, message)
    return checked


def _rows_of(indices: Tensor) -> str:
    return f" ({len(indices)} rows)"


def first_rows_at_sites(
    features: Tensor, indices: Tensor, shape: Sequence[int], batch_size: int
) -> Tensor:
    """Return the number of the first row at each distinct site, in the sites' order."""
    indices = checked_indices(indices, shape, batch_size)
    check_features(features, indices)
    if is_exporting_to_onnx():
        _, distinct, places, _ = dynamic_scatter(features, indices, "sum")
        rows = torch.arange(indices.shape[0], device=indices.device)
        return scatter_reduce(rows, places, 0, None, distinct.shape[0], "min")[0]
    return group_sites(indices, (batch_size, *shape))[0]
