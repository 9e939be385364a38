"""What sparse kernels receive besides tensors: a description that favours no backend."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from compat.backends._shared.sparse.hints import Hints
from compat.backends._shared.sparse.sites import Sites

__all__ = ["Geometry", "VoxelGrid", "Window"]

_Tables = TypeVar("_Tables")

Kind = Literal["submanifold", "strided", "transposed"]


@dataclass(frozen=True)
class Window:
    """A kernel's size and placement, one int an axis."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @property
    def volume(self) -> int:
        return math.prod(self.size)


@dataclass(eq=False)
class Geometry:
    """Which input rows feed which output rows.

    On each axis, tap `t` joins input `i` and output `o` where `i = o * stride - padding + t *
    dilation`; a transposed geometry swaps `i` and `o`. A submanifold window has stride 1 and is
    centred by its padding. Indices are contiguous int32 `[rows, 1 + axes]`, inside their grid. New
    sites are sorted, so every backend finds the same `out_indices`.

    Where input rows share a site, each of them feeds a strided or transposed layer. A submanifold
    layer's centre tap reads the row itself, and its other taps read the first row at their site.
    """

    kind: Kind
    window: Window
    batch_size: int
    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    in_indices: Tensor
    find_out_indices: Callable[["Geometry"], Tensor] | None = field(default=None, repr=False)
    _tables: dict[tuple[str, bool], Any] = field(init=False, default_factory=dict, repr=False)
    # Where the check of the sites did not wait, the `[rows, 1]` mask of those that failed it.
    _outside: Tensor | None = field(init=False, default=None, repr=False)
    _hints: Hints = field(init=False, default=Hints(), repr=False)

    @property
    def out_indices(self) -> Tensor:
        """Found on first use. A kernel that comes upon them in its own work assigns them."""
        # `cached_property` would hold one lock for all geometries, which a check's thread needs.
        if "out_indices" not in vars(self):
            find = self.find_out_indices
            self.out_indices = self.in_indices if find is None else find(self)
        sites: Tensor = vars(self)["out_indices"]
        return sites

    @out_indices.setter
    def out_indices(self, sites: Tensor) -> None:
        vars(self)["out_indices"] = sites

    @property
    def _in_sites(self) -> Sites:
        """The inputs, with what earlier layers learned of them."""
        if "_in_sites" not in vars(self):
            self._in_sites = Sites(self.in_indices, self.in_shape, self.batch_size)
        sites: Sites = vars(self)["_in_sites"]
        return sites

    @_in_sites.setter
    def _in_sites(self, sites: Sites) -> None:
        vars(self)["_in_sites"] = sites

    @property
    def _out_sites(self) -> Sites:
        """The outputs, for the next layer."""
        if self.kind == "submanifold":
            return self._in_sites
        if "_out_sites" not in vars(self):
            ordered = Sites(self.out_indices, self.out_shape, self.batch_size, ordered=True)
            vars(self)["_out_sites"] = ordered
        sites: Sites = vars(self)["_out_sites"]
        return sites

    def to(self, device: torch.device | str) -> "Geometry":
        """A copy on that device, without tables."""
        copy = replace(self, in_indices=self.in_indices.to(device))
        if "out_indices" in vars(self):
            copy.out_indices = self.out_indices.to(device)
        return copy

    def tables(self, backend: str, build: Callable[["Geometry"], _Tables]) -> _Tables:
        """The backend's own neighbour tables, built when it first asks.

        Autograd cannot save what was made in inference mode, so that mode has tables of its own.
        Tables that refer to their geometry must do so weakly, or both outlive the step.
        """
        key = backend, torch.is_inference_mode_enabled()
        if key not in self._tables:
            if self.in_indices.is_inference() and not key[1]:
                self.in_indices = self.in_indices.clone()
            self._tables[key] = build(self)
        tables: _Tables = self._tables[key]
        return tables

    def has_tables(self, backend: str) -> bool:
        return (backend, False) in self._tables or (backend, True) in self._tables

    def __getstate__(self) -> dict[str, Any]:
        # Tables are a cache whose layout may change, so they are never stored.
        sites = self.out_indices
        kept = {
            key: part for key, part in vars(self).items() if not isinstance(part, Sites | Hints)
        }
        return {**kept, "out_indices": sites, "find_out_indices": None, "_tables": {}}


@dataclass(frozen=True)
class VoxelGrid:
    """A box cut into cells. Axes are in the order of a point's columns: x, y, z."""

    origin: tuple[float, ...]
    cell_size: tuple[float, ...]
    cells: tuple[int, ...]


def site_keys(columns: Iterable[Tensor], limits: Iterable[int]) -> Tensor:
    """One int64 for each site, in the sites' lexicographic order, on a grid of any size.

    Each column holds one coordinate of every site, in `[0, limit)`. Keys from different calls
    cannot be compared.
    """
    pairs = zip(columns, limits, strict=True)
    first, span = next(pairs)
    keys = first.long()
    for column, limit in pairs:
        if span * limit >= 2**63:
            distinct, keys = torch.unique(keys, return_inverse=True)
            span = len(distinct)
        if span * limit >= 2**63:
            distinct, column = torch.unique(column, return_inverse=True)
            limit = len(distinct)
        keys = keys * limit + column
        span *= limit
    return keys


def distinct_sites(indices: Tensor, limits: Iterable[int]) -> tuple[Tensor, Tensor]:
    """The distinct rows of `indices`, sorted, and each row's place among them."""
    keys, places = torch.unique(site_keys(indices.unbind(1), limits), return_inverse=True)
    sites = indices.new_empty(len(keys), indices.shape[1])
    sites[places] = indices
    return sites, places


def first_rows(geometry: Geometry) -> tuple[Tensor, Tensor] | None:
    """If input rows share a site: the first row at each site, and each row's place among those."""
    sites = geometry._in_sites
    return None if sites.ordered else sites.kept("first rows", _first_rows)


def _first_rows(sites: Sites) -> tuple[Tensor, Tensor] | None:
    keys, order = site_keys(sites.indices.unbind(1), sites.limits).sort(stable=True)
    is_new = keys[1:] != keys[:-1]
    if is_new.all():
        return None
    is_first = torch.cat([is_new.new_ones(1), is_new])
    return order[is_first], torch.empty_like(order).index_copy_(0, order, is_first.cumsum(0) - 1)


def over_first_rows(
    convolve: Callable[[Tensor], Tensor],
    features: Tensor,
    centre: Tensor,
    repeats: tuple[Tensor, Tensor] | None,
) -> Tensor:
    """A submanifold layer, by a kernel that takes each site once. `centre` is `[in, out]`."""
    if repeats is None:
        return convolve(features)
    firsts, places = repeats
    distinct = features.index_select(0, firsts)
    own = (features - distinct.index_select(0, places)) @ centre
    return convolve(distinct).index_select(0, places) + own


def reaches_any_output(geometry: Geometry) -> bool:
    """For a geometry that has rows. Most windows cover every cell, and then nothing is read."""
    window, reached = geometry.window, None
    axes = zip(window.size, window.stride, window.padding, window.dilation, strict=True)
    for axis, (size, stride, padding, dilation) in enumerate(axes):
        cells, end = geometry.in_shape[axis], geometry.out_shape[axis]
        if geometry.kind == "submanifold" or (geometry.kind == "transposed" and padding == 0):
            continue
        gapless = geometry.kind == "strided" and dilation == 1 and stride <= size
        if gapless and (end - 1) * stride + size >= cells + padding:
            continue
        position = geometry.in_indices[:, 1 + axis, None].long()
        shift = torch.arange(size, device=position.device) * dilation - padding
        if geometry.kind == "strided":
            far = torch.where((position - shift) % stride == 0, (position - shift) // stride, -1)
        else:
            far = position * stride + shift
        covered = ((far >= 0) & (far < end)).any(1)
        reached = covered if reached is None else reached & covered
    return reached is None or bool(reached.any())
