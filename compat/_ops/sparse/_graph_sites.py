"""A sparse tensor's sites in a compiled or exported program.

While the program is traced, `Sites` has only a ticket. As it runs, the ticket leads to the real
`Sites` and to the geometries over them, so layers with one window on the same sites share tables.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from compat._base import tickets
from compat._base.custom_ops import library_op
from compat._base.errors import BadValueError
from compat._ops.sparse._site_checks import checked_sites, equal_sites
from compat.backends._shared.sparse.sites import Sites
from compat.backends.geometry import Geometry


@dataclass(eq=False)
class LiveSites:
    """What a ticket holds: checked sites, the mask that `read_sites` gave, and their geometries."""

    sites: Sites
    outside: Tensor | None = None
    geometries: dict[Hashable, Geometry] = field(default_factory=dict)

    def handed_out(self) -> tuple[Tensor, Tensor]:
        """Return a copy of the indices, which a compiler may write over, and a new ticket."""
        return self.sites.indices.clone(), tickets.issue(self, *self.sites.limits)


def live_sites(sites: Tensor, ticket: Tensor) -> LiveSites:
    """Return what the ticket of these sites holds, which is made again if it is gone."""
    live, (batch_size, *shape) = tickets.redeem(ticket)
    if live is None:
        live = LiveSites(*checked_sites(sites, shape, batch_size))
        tickets.hold(ticket, live)
    found: LiveSites = live
    return found


def traced_sites(
    indices: Tensor, shape: Sequence[int], batch_size: int, known: Sites | None = None
) -> Sites:
    """Have the program check `indices`, unless it finds them equal to the `known` sites."""
    earlier = (None, None) if known is None else (known.indices, known.ticket)
    own, ticket = _sites(indices, list(shape), batch_size, *earlier)
    return Sites(own, tuple(shape), batch_size, ticket=ticket)


def with_a_ticket(sites: Sites) -> tuple[Tensor, Tensor]:
    """Return the sites as the program's ops take them, though eager code may have made them."""
    if sites.ticket is None:
        return _sites(sites.indices, list(sites.shape), sites.batch_size, None, None)
    return sites.indices, sites.ticket


def _fake_sites(indices: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    return indices.new_empty(indices.shape, dtype=torch.int32), tickets.blank(1 + len(shape))


@library_op("sparse_sites", fake=_fake_sites)
def _sites(
    indices: Tensor,
    shape: Sequence[int],
    batch_size: int,
    known: Tensor | None,
    known_ticket: Tensor | None,
) -> tuple[Tensor, Tensor]:
    if known is not None and known_ticket is not None:
        live, limits = tickets.redeem(known_ticket)
        if live is not None and limits == [batch_size, *shape] and _are_equal(indices, known):
            same: LiveSites = live
            return same.handed_out()
    return LiveSites(*checked_sites(indices, shape, batch_size)).handed_out()


def _are_equal(left: Tensor, right: Tensor) -> bool:
    # Inductor drops the copy that a model was given if nothing edits it, which saves a wait here.
    return tickets.is_same_memory(left, right) or equal_sites(left, right)


@library_op(
    "sparse_same_sites",
    fake=lambda features: features.new_empty(features.shape),
    backward=lambda ctx, grad: {"features": grad},
)
def at_same_sites(features: Tensor, left: Tensor, right: Tensor, message: str) -> Tensor:
    """Return a copy of `features`, or raise `message` if two tensors of indices differ.

    Use the result, or a compiler will drop the check.
    """
    if not _are_equal(left, right):
        raise BadValueError(message)
    return features.clone(memory_format=torch.contiguous_format)
