"""What sparse kernels receive besides tensors: a description that favours no backend."""

import math
from collections.abc import Callable, Hashable
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from compat._base.structure import RunOnHost, Structure
from compat.backends._shared.sparse.hints import Hints
from compat.backends._shared.sparse.sites import Sites

__all__ = ["Geometry", "VoxelGrid", "Window"]

_Tables = TypeVar("_Tables")

Kind = Literal["submanifold", "strided", "transposed"]
_NOT_STORED = "_found", "_hints", "_inputs", "_is_finding", "_outputs"


@dataclass(frozen=True)
class Window:
    """The size and placement of a sparse layer's window, with one int for each spatial axis."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @property
    def volume(self) -> int:
        """The number of taps in the window."""
        return math.prod(self.size)


@dataclass(eq=False)
class Geometry(Structure):
    """A sparse layer's window and sites, which say which input rows feed which output rows.

    On each axis, tap `t` joins input `i` and output `o` where `i = o * stride - padding + t *
    dilation`; a transposed geometry swaps `i` and `o`. A submanifold window has stride 1 and is
    centred by its padding. Indices are contiguous int32 `[rows, 1 + axes]`, inside their grid. New
    sites are sorted, so every backend finds the same `out_indices`.

    Where input rows share a site, each of them feeds a strided or transposed layer. A submanifold
    layer's centre tap reads the row itself, and its other taps read the first row at their site.
    """

    _STORED_AS = "geometry"
    _KEEPS_WORK = True
    _is_finding = False  # True while the op that finds `out_indices` runs, which a check may see.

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
    # What the properties below have found so far.
    _found: Tensor | None = field(init=False, default=None, repr=False)
    _inputs: Sites | None = field(init=False, default=None, repr=False)
    _outputs: Sites | None = field(init=False, default=None, repr=False)

    @property
    def out_indices(self) -> Tensor:
        """The output sites, found on first use. A kernel that comes upon them assigns them."""
        # `cached_property` would hold one lock for all geometries, which a check's thread needs.
        if self._found is None:
            find = self.find_out_indices
            self._is_finding = True
            try:
                self._found = self.in_indices if find is None else find(self)
            finally:
                self._is_finding = False
        return self._found

    @out_indices.setter
    def out_indices(self, sites: Tensor) -> None:
        self._found = sites

    @property
    def _in_sites(self) -> Sites:
        """The inputs, with what earlier layers learned of them."""
        if self._inputs is None:
            self._inputs = Sites(self.in_indices, self.in_shape, self.batch_size)
        return self._inputs

    @property
    def _out_sites(self) -> Sites:
        """The outputs, for the next layer."""
        if self.kind == "submanifold":
            return self._in_sites
        if self._outputs is None:
            self._outputs = Sites(self.out_indices, self.out_shape, self.batch_size, ordered=True)
        return self._outputs

    def to(self, device: torch.device | str) -> "Geometry":
        """Return a copy on `device`, without tables."""
        copy = replace(self, in_indices=self.in_indices.to(device))
        if self._found is not None:
            copy.out_indices = self._found.to(device)
        return copy

    def tables(self, backend: str, build: Callable[["Geometry"], _Tables]) -> _Tables:
        """Return a backend's own neighbour tables, which `build` makes when it first asks.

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
        """Tell whether a backend has built its tables yet."""
        return (backend, False) in self._tables or (backend, True) in self._tables

    def __getstate__(self) -> dict[str, Any]:
        # Tables are a cache whose layout may change, so they are never stored.
        sites = self.out_indices
        kept = {key: part for key, part in vars(self).items() if key not in _NOT_STORED}
        return {**kept, "out_indices": sites, "find_out_indices": None, "_tables": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, part in state.items():
            setattr(self, name, part)

    def _kind_and_sizes(self) -> tuple[Hashable, tuple[int, ...]]:
        kind = self.kind, self.window, self._hints, self._in_sites.ordered
        return kind, (self.in_indices.shape[0], self.batch_size, *self.in_shape)

    def _description(self) -> str:
        return f"{self.kind} {self.window}"

    def _copied_to(self, device: torch.device | str) -> "Geometry":
        return self.to(device)

    def _copied_for_a_check(self) -> "Geometry":
        copy = self.to(self.in_indices.device)
        copy.in_indices = copy.in_indices.clone()  # Autograd cannot save an inference tensor.
        if copy._found is not None:
            copy.out_indices = copy.out_indices.clone()
        copy._inputs = replace(self._in_sites, indices=copy.in_indices)
        copy._hints = self._hints
        return copy

    def _unsolved(self, run_on_host: RunOnHost) -> "Geometry":
        if self.find_out_indices is None:  # It is a submanifold's, or came from a pickle.
            return self.to(self.in_indices.device)
        return self._finding_sites_with(run_on_host)

    def _finding_sites_with(self, run_on_host: RunOnHost) -> "Geometry":
        def find(geometry: Geometry) -> Tensor:
            on_host = geometry if geometry.in_indices.is_cpu else geometry.to("cpu")
            sites: Tensor = run_on_host("sparse_output_sites", on_host.in_indices, on_host)
            return sites.to(geometry.in_indices.device)

        return replace(self, find_out_indices=None if self.kind == "submanifold" else find)

    def _findings(self) -> dict[str, Tensor]:
        if self.find_out_indices is None or self._is_finding:
            return {}
        return {"the output's sites": self.out_indices}

    def _stored(self) -> tuple[Any, ...]:
        extent = self.batch_size, self.in_shape, self.out_shape
        return self.kind, astuple(self.window), *extent, self.in_indices

    @classmethod
    def _restored(cls, fields: tuple[Any, ...], run_on_host: RunOnHost) -> "Geometry":
        kind, window, *rest = fields
        return cls(kind, Window(*window), *rest)._finding_sites_with(run_on_host)


@dataclass(frozen=True)
class VoxelGrid(Structure):
    """A box cut into cells. Axes are in the order of a point's columns: x, y, z."""

    _STORED_AS = "voxel_grid"

    origin: tuple[float, ...]
    cell_size: tuple[float, ...]
    cells: tuple[int, ...]

    def _stored(self) -> tuple[Any, ...]:
        return astuple(self)

    @classmethod
    def _restored(cls, fields: tuple[Any, ...], run_on_host: RunOnHost) -> "VoxelGrid":
        return cls(*fields)
