"""What sparse kernels receive besides tensors: a description that favours no backend."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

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
    out_indices: Tensor = field(init=False)
    _tables: dict[str, Any] = field(init=False, default_factory=dict, repr=False)

    def tables(self, backend: str, build: Callable[["Geometry"], _Tables]) -> _Tables:
        """The backend's own neighbour tables, built when it first asks."""
        if backend not in self._tables:
            self._tables[backend] = build(self)
        tables: _Tables = self._tables[backend]
        return tables

    def has_tables(self, backend: str) -> bool:
        return backend in self._tables

    def __getstate__(self) -> dict[str, Any]:
        # Tables are a cache whose layout may change, so they are never stored.
        return {**self.__dict__, "_tables": {}}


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
        keys = keys * limit + column
        span *= limit
    return keys


def distinct_sites(indices: Tensor, limits: Iterable[int]) -> tuple[Tensor, Tensor]:
    """The distinct rows of `indices`, sorted, and each row's place among them."""
    keys, places = torch.unique(site_keys(indices.unbind(1), limits), return_inverse=True)
    sites = indices.new_empty(len(keys), indices.shape[1])
    sites[places] = indices
    return sites, places
