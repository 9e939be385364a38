"""Tables of pairs that stand for a geometry, and are worked out only if a program reads them.

A project's own sparse layers ask for a table, and hand it straight back with their features.
Building it would take many times as long as the convolution, whose kernels need only the geometry.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from compat._base.torch_private import make_hollow_tensor, tree_map_only, write_count
from compat._ops._checks.tensors import check_tensor
from compat._ops.sparse.geometry import PerAxis, geometry_of_kind
from compat._ops.sparse.sites import Carried
from compat._ops.sparse.tap_tables import tap_tables
from compat.backends._shared.sparse.sites import Sites
from compat.backends.geometry import Geometry, Window


class _Known(NamedTuple):
    """What a tensor of indices held when it was last seen, and its last submanifold geometry."""

    sites: Sites
    version: int | None
    submanifold: Geometry | None


# The projects' sparse tensors have no place for this, but pass on the very tensor of indices.
_known = WeakTensorKeyDictionary()


class _Tables:
    """A geometry's pairs and counts, in mmcv's layout."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry

    @cached_property
    def built(self) -> tuple[Tensor, ...]:
        """The two tensors that the program reads, and may write."""
        return tap_tables(self.geometry)[1:]

    def are_unchanged(self) -> bool:
        """Return whether they still say what the geometry does."""
        if "built" not in vars(self):
            return True
        return all(map(torch.equal, self.built, tap_tables(self.geometry)[1:]))


class _LazyTable(Tensor):
    """One of a geometry's two tables. Any op on it runs on the real one."""

    _tables: _Tables
    _which: int

    def __new__(cls, tables: _Tables, which: int, shape: Sequence[int]) -> "_LazyTable":
        device = tables.geometry.in_indices.device
        self: _LazyTable = make_hollow_tensor(cls, shape, dtype=torch.int32, device=device)
        self._tables, self._which = tables, which
        return self

    def _real(self) -> Tensor:
        return self._tables.built[self._which]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, cls._real, (args, kwargs or {}))
        return func(*args, **kwargs)

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        # Each layer moves the pairs to its features' device, which `compat run` would make a copy.
        names_a_device = not kwargs and len(args) == 1 and isinstance(args[0], torch.device)
        if names_a_device and args[0] == self.device:
            return self
        return self._real().to(*args, **kwargs)

    # These read a tensor's memory without an op.
    def tolist(self) -> Any:
        return self._real().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self._real().numpy(force=force)

    def data_ptr(self) -> int:
        return self._real().data_ptr()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._real().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._real().__reduce_ex__(protocol)


def lazy_tables(geometry: Geometry) -> tuple[Tensor, Tensor]:
    """Return tensors that equal the pairs and the counts of `tap_tables`."""
    tables, taps = _Tables(geometry), geometry.window.volume
    return _LazyTable(tables, 0, (taps, 2, len(geometry.in_indices))), _LazyTable(tables, 1, [taps])


def geometry_behind(pairs: Tensor, counts: Tensor) -> Geometry | None:
    """Return the geometry for which `lazy_tables` gave these two, unless they have been edited."""
    if not (isinstance(pairs, _LazyTable) and isinstance(counts, _LazyTable)):
        return None
    are_a_couple = pairs._tables is counts._tables and (pairs._which, counts._which) == (0, 1)
    return pairs._tables.geometry if are_a_couple and pairs._tables.are_unchanged() else None


def place_layer(
    indices: Tensor,
    shape: Sequence[int],
    batch_size: int,
    window: Window,
    output_padding: PerAxis,
    submanifold: bool,
    transposed: bool,
) -> tuple[Geometry, Tensor]:
    """Return what `geometry_of_kind` does, and its output sites in a tensor that a user may edit.

    Sites that an earlier call took or gave are neither checked nor sorted again, and submanifold
    layers in a row share their geometry.
    """
    check_tensor("indices", indices)
    known: _Known | None = _known.get(indices)
    carried = Carried(known.sites, indices, known.version) if known else None
    kind = output_padding, submanifold, transposed
    geometry = geometry_of_kind(indices, shape, batch_size, window, *kind, carried)
    if not submanifold:
        out_indices = geometry.out_indices.clone()
        _remember(out_indices, geometry._out_sites, None)
        return geometry, out_indices
    last = known.submanifold if known else None
    if last and last._in_sites is geometry._in_sites and last.window == geometry.window:
        geometry = last
    _remember(indices, geometry._in_sites, geometry)
    return geometry, indices


def _remember(indices: Tensor, sites: Sites, submanifold: Geometry | None) -> None:
    version = None if indices.is_inference() else write_count(indices)
    _known[indices] = _Known(sites, version, submanifold)
