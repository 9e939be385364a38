"""What spconv 1's layers store under an `indice_key`, and the rules for using a key again."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from compat._ops import sparse
from compat._ops.sparse.spconv_tables import is_off_centre, native_tables
from compat._shared.spconv1.placement import Placement


class Tables(NamedTuple):
    """An entry as spconv 1 has it. A program or a pickle may store a plain tuple of these."""

    out_indices: Tensor
    indices: Tensor
    indice_pairs: Tensor
    indice_pair_num: Tensor
    spatial_shape: Sequence[int]


class LayerEntry(Placement):
    """A layer's geometry, which acts as its `Tables` and makes the pairs when they are read."""

    def __len__(self) -> int:
        return len(Tables._fields)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return tuple(self[each] for each in range(len(self))[place])
        return (
            self.outputs.share,
            self.inputs.share,
            lambda: self._native()[1],
            lambda: self._native()[2],
            lambda: list(self.geometry.in_shape),
        )[place]()

    def _native(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.geometry.tables("spconv 1's", partial(native_tables, halved=False))


Entry = LayerEntry | Tables


def as_entry(stored: Any) -> Entry | None:
    """Return what was found under a key, with the names of its parts."""
    return stored if stored is None or isinstance(stored, LayerEntry) else Tables(*stored)


def starts_at(
    entry: Entry,
    indices: Tensor,
    shape: tuple[int, ...],
    batch_size: int,
    *,
    may_miss: bool = False,
) -> bool:
    """Return whether the layer that stored `entry` was given these sites."""
    if isinstance(entry, Tables):
        return tuple(entry.spatial_shape) == shape and sparse.same_sites(entry.indices, indices)
    geometry = entry.geometry
    fits = geometry.in_shape == shape and sparse.same_batch_size(geometry.batch_size, batch_size)
    return fits and entry.inputs.matches(indices, may_miss=may_miss)


def ends_at(entry: Entry, indices: Tensor) -> bool:
    """Return whether the layer that stored `entry` gave these sites."""
    if isinstance(entry, Tables):
        return sparse.same_sites(entry.out_indices, indices)
    return entry.outputs.matches(indices)


def makes_the_same(entry: Entry | None, window: sparse.Window) -> bool:
    """Return whether a submanifold layer with this window would store `entry` for its sites."""
    if not isinstance(entry, LayerEntry) or is_off_centre(window):
        return False
    old = entry.geometry
    had = old.kind, old.window.size, old.window.dilation
    return had == ("submanifold", window.size, window.dilation)
