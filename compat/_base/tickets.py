"""Lets one op of a compiled program leave Python objects, such as tables, for a later op.

A graph holds only tensors, so the object goes by a ticket: a few integers on the host, of which the
first names it. It lives as long as the ticket's memory. A compiler or an offloading hook may copy
a ticket and free the original, so whoever finds nothing must be able to make the object again.
"""

import itertools
import secrets
import weakref
from typing import Any

import torch
from torch import Tensor

# The start is random, since a ticket may have been folded into a stored program as a constant.
_serials = itertools.count(secrets.randbits(62))
_held: dict[int, Any] = {}


def issue(value: object, *notes: int) -> Tensor:
    """Return a ticket for `value`, as int64 `[1 + notes]`. `value` must not refer to it."""
    ticket = torch.tensor([next(_serials), *notes], dtype=torch.int64, device="cpu")
    if value is not None:
        hold(ticket, value)
    return ticket


def hold(ticket: Tensor, value: object) -> None:
    """Keep `value` under a ticket, until this copy of the ticket is freed."""
    serial = ticket.tolist()[0]
    _held[serial] = value
    weakref.finalize(ticket.untyped_storage(), _held.pop, serial, None)


def redeem(ticket: Tensor) -> tuple[Any, list[int]]:
    """Return what a ticket holds, or `None` if that is gone, and the ticket's notes."""
    serial, *notes = ticket.tolist()
    return _held.get(serial), notes


def blank(notes: int = 0) -> Tensor:
    """Return an unfilled ticket with this many notes, for an op's fake or an unused result."""
    return torch.empty(1 + notes, dtype=torch.int64, device="cpu")


def is_same_memory(left: Tensor, right: Tensor) -> bool:
    """Tell whether two tensors read the same memory in the same way, without reading it."""
    layouts = [(x.device, x.dtype, x.data_ptr(), x.shape, x.stride()) for x in (left, right)]
    return layouts[0] == layouts[1]
