"""Checks of a sparse tensor's parts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.exporting import builds_a_graph, is_exporting_to_onnx
from compat._base.torch_private import write_count
from compat._ops._checks.tensors import check_floating, check_same_device
from compat._ops.sparse._graph_sites import traced_sites
from compat._ops.sparse._site_checks import check_range, check_sizes, checked_sites
from compat.backends._shared.sparse.sites import Sites


class Carried(NamedTuple):
    """What a layer leaves on its output: its sites, and the user's tensor that equalled them."""

    sites: Sites
    indices: Tensor
    version: int | None


def read_sites(
    indices: Tensor, shape: Sequence[int], batch_size: int, carried: Carried | None = None
) -> tuple[Sites, Tensor | None]:
    """Return the `carried` sites if they still hold, or else a checked copy of `indices`.

    `indices` is `[rows, 1 + axes]`: each row's sample, and then its place in a grid of `shape`.

    A GPU is not waited for. There a bad row is moved into the grid, a later call raises, and the
    second result is a `[rows, 1]` mask of such rows, whose results the caller must make NaN.
    """
    if carried is not None and _still_holds(carried, indices, shape, batch_size):
        return carried.sites, None
    if builds_a_graph():
        check_sizes(indices, shape, batch_size)
        return traced_sites(indices, shape, batch_size, carried.sites if carried else None), None
    return checked_sites(indices, shape, batch_size)


def _still_holds(carried: Carried, indices: Tensor, shape: Sequence[int], batch_size: int) -> bool:
    if torch.compiler.is_dynamo_compiling():  # It cannot tell whether a tensor has been edited.
        return False
    sites = carried.sites
    if carried.indices is not indices or sites.shape != shape:
        return False
    if not same_batch_size(sites.batch_size, batch_size):
        return False
    # This is quick on a CPU, and it sees edits that torch does not count.
    if indices.is_cpu and not (torch.compiler.is_compiling() or is_exporting_to_onnx()):
        return torch.equal(indices, sites.indices)
    return carried.version is not None and carried.version == write_count(indices)


def carried_by_key(stored: Sites, carried: Carried | None) -> Carried | None:
    """Return what to build on, for a layer whose key has `stored` sites that were not found equal.

    A compiled program compares them only as it runs, and can then still use the key's tables.
    """
    return Carried(stored, stored.indices, None) if builds_a_graph() else carried


def same_batch_size(first: int, second: int) -> bool:
    """Tell whether two batch sizes are known to be equal. An exporter may be following either."""
    if torch.compiler.is_dynamo_compiling():
        return is_known(first == second)
    return first is second or is_known(first == second)


def checked_indices(indices: Tensor, shape: Sequence[int], batch_size: int) -> Tensor:
    """Return `indices` as contiguous int32, once every row is known to lie in grid and batch."""
    check_sizes(indices, shape, batch_size)
    if builds_a_graph():
        return traced_sites(indices, shape, batch_size).indices
    check_range(indices, shape, batch_size)
    return indices.to(torch.int32).contiguous()


def check_features(features: Tensor, indices: Tensor) -> None:
    """Check that `features` is a floating matrix with a row for each row of `indices`."""
    check_floating("features", features)
    if features.dim() != 2:
        raise ValueError(f"features must have shape [rows, channels], not {list(features.shape)}")
    if is_known(features.shape[0] != indices.shape[0]):
        raise ValueError(
            f"features has {features.shape[0]} rows, but indices has {indices.shape[0]}"
        )
    check_same_device(features=features, indices=indices)
