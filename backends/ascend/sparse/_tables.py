"""A geometry as mx_driving takes it: on three axes, and with the tables that its calls build."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends._shared.sparse.reach import reaches_any_output
from compat.backends._shared.sparse.site_runs import group_sites
from compat.backends._shared.sparse.sites import Sites
from compat.backends.ascend._driving import declines_without
from compat.backends.ascend._libraries import mx_driving
from compat.backends.geometry import Geometry

# `Tables.find_pairs` starts with this call, which every release has for the 950.
declines_without_tables = declines_without("_C.npu_sparse_conv3d", check_950=False)


class Pairs(NamedTuple):
    """The vendor's pairs, under the names that its inverse layer reads.

    Pair p joins input row p // taps and tap p % taps.
    """

    origin_indices: Tensor
    unique_indices_offset: Tensor  # Where each output's pairs start in the next, and their end.
    sorted_idx_to_former_indices: Tensor  # The pairs by output, those without one first.
    outidx_pair: Tensor  # Each pair's output site.


class Repeats(NamedTuple):
    """Which rows share a site."""

    firsts: Tensor  # The first row at each site.
    places: Tensor  # Each row's place among those.


@dataclass(eq=False)
class Tables:
    """What this backend keeps of a geometry, for all the layers that share it."""

    geometry: Geometry
    neighbours: Tensor | None = None
    pairs: Pairs | None = None  # Those of the `distinct` sites.

    def __post_init__(self) -> None:
        self.geometry = weakref.proxy(self.geometry)

    @cached_property
    def indices(self) -> Tensor:
        """The input sites, with leading zeros for the axes that they lack of three."""
        given = self.geometry.in_indices
        missing = 4 - given.shape[1]
        if not missing:
            return given
        return torch.cat([given[:, :1], given.new_zeros(len(given), missing), given[:, 1:]], 1)

    @cached_property
    def repeats(self) -> Repeats | None:
        """The rows that share a site, or `None` if none do."""
        sites = self.geometry._in_sites
        return None if sites.ordered else sites.kept("ascend repeats", _repeats)

    @cached_property
    def distinct(self) -> Tensor:
        """The input sites, each once, since the vendor's convolutions are wrong for repeats."""
        repeats = self.repeats
        return self.indices if repeats is None else self.indices.index_select(0, repeats.firsts)

    @cached_property
    def has_outputs(self) -> bool:
        """Whether any window holds an input site."""
        return reaches_any_output(self.geometry)

    def find_pairs(self, indices: Tensor) -> tuple[Pairs, Tensor]:
        """Return the pairs and the output sites, by the two calls that start a strided layer."""
        geometry, kernels = self.geometry, mx_driving[""]._C
        unread_channels, shape = 8, in_3d(geometry.out_shape)
        cells, numbers = kernels.npu_sparse_conv3d(
            indices, *window_in_3d(geometry), unread_channels, shape, geometry.batch_size
        )
        _, _, starts, order, firsts = kernels.unique_voxel(numbers)
        offsets = torch.cat([starts, starts.new_full((1,), len(order))])
        return Pairs(indices, offsets, order, cells), cells.index_select(0, firsts)

    def on_own_axes(self, sites: Tensor) -> Tensor:
        """Return sites of three axes without the axes that `indices` added."""
        if missing := 3 - len(self.geometry.in_shape):
            sites = torch.cat([sites[:, :1], sites[:, 1 + missing :]], 1)
        return sites.contiguous()


def tables_of(geometry: Geometry) -> Tables:
    """Return this backend's tables for a geometry, which keeps them."""
    return geometry.tables("ascend", Tables)


def _repeats(sites: Sites) -> Repeats | None:
    firsts, places = group_sites(sites.indices, sites.limits)
    return None if len(firsts) == len(places) else Repeats(firsts, places)


def in_3d(values: Sequence[int], filler: int = 1) -> list[int]:
    """Return one value for each of three axes, with `filler` for the leading ones that are new."""
    return [filler] * (3 - len(values)) + list(values)


def window_in_3d(geometry: Geometry) -> tuple[list[int], list[int], list[int]]:
    """Return the window's size, stride and padding, each on three axes."""
    window = geometry.window
    return in_3d(window.size), in_3d(window.stride), in_3d(window.padding, 0)


def most_pairs(geometry: Geometry) -> int:
    """Return a bound on a strided geometry's pairs that have an output, and so on its outputs."""
    axes = zip(geometry.window.size, geometry.window.stride, strict=True)
    return len(geometry.in_indices) * math.prod(-(-size // stride) for size, stride in axes)
