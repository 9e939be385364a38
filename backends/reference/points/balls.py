"""Pointcept's ball queries by meeting every pair, a run of centres at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.points.balls import MOST_CANDIDATES, TOUCHING
from compat.backends._shared.points.pairs import chunks, nth_true, widen_both
from compat.backends._shared.points.stacked import spans, squares_to
from compat.backends.reference import backend

# Yields runs of centres, the row at which their sample starts, and flags `[run, points]`.
_Members = Callable[[], Iterator[tuple[slice, int, Tensor]]]


@backend.kernel("ball_lists")
def ball_lists(
    xyz: Tensor, point_counts: Tensor, radius: float, most: int
) -> tuple[Tensor, Tensor]:
    """List for each point the first `most` points of its sample that are nearer than `radius`.

    `xyz` is `[points, 3]`, and `point_counts`, `[batch]`, lies on the host and adds up. The results
    are int32: the lists, `[entries]`, and each one's start and length, `[points, 2]`.
    """
    xyz = widen(xyz)
    high = _squared(radius, xyz.dtype)
    members = partial(_members, xyz, xyz, point_counts, point_counts, lambda d: d < high)
    lengths = _count(members, xyz).clamp_(max=most)
    starts = lengths.cumsum(0, dtype=torch.int32) - lengths
    entries, longest = torch.stack([lengths.sum(), lengths.max()]).tolist() if len(xyz) else (0, 0)
    # One more entry takes the padding of the short lists.
    neighbours, ranks = lengths.new_empty(entries + 1), torch.arange(longest, device=xyz.device)
    for run, rows in _first(members, longest):
        places = torch.where(rows < 0, entries, starts[run, None] + ranks)
        neighbours.scatter_(0, places.flatten(), rows.flatten())
    return neighbours[:entries], torch.stack([starts, lengths], 1)


@backend.kernel("shell_query")
def shell_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    count: int,
    min_radius: float,
    max_radius: float,
    spread: bool,
) -> Tensor:
    """Choose `count` points in each centre's shell, as `compat._ops.points.balls` states.

    The two counts lie on the host, and add up. The result is int32 `[centres, count]`.
    """
    xyz, centres = widen_both(xyz, centres)
    low, high = _squared(min_radius, xyz.dtype), _squared(max_radius, xyz.dtype)

    def holds(squares: Tensor) -> Tensor:
        return (squares <= TOUCHING) | ((squares >= low) & (squares < high))

    members = partial(_members, xyz, centres, point_counts, centre_counts, holds)
    width = count
    if spread and len(centres):
        width = max(min(int(_count(members, centres).max()), MOST_CANDIDATES), 1)
    table = xyz.new_full((len(centres), width), -1, dtype=torch.int32)
    for run, rows in _first(members, width):
        table[run] = rows
    if not spread or not len(centres):
        return table
    runs = chunks(len(centres), width, xyz.device)
    return torch.cat([_at_even_steps(_sifted(table[r], xyz, centres[r]), count) for r in runs])


def _squared(radius: float, dtype: torch.dtype) -> float:
    """Round a radius and then square it, as the CUDA kernels do."""
    return float(torch.tensor(radius, dtype=dtype, device="cpu").square())


def _members(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    holds: Callable[[Tensor], Tensor],
) -> Iterator[tuple[slice, int, Tensor]]:
    for points, own in spans(point_counts, centre_counts):
        columns = xyz[points].T.contiguous()
        for part in chunks(own.stop - own.start, columns.shape[1], xyz.device):
            run = slice(own.start + part.start, min(own.start + part.stop, own.stop))
            squares = (columns[0] - centres[run, :1]).square_()
            for axis in (1, 2):
                squares += (columns[axis] - centres[run, axis, None]).square_()
            yield run, points.start, holds(squares)


def _count(members: _Members, centres: Tensor) -> Tensor:
    lengths = centres.new_zeros(len(centres), dtype=torch.int32)
    for run, _, inside in members():
        lengths[run] = inside.sum(1, dtype=torch.int32)
    return lengths


def _first(members: _Members, width: int) -> Iterator[tuple[slice, Tensor]]:
    """Yield each run of centres, and its first members as `[run, width]`, padded with -1."""
    for run, start, inside in members():
        ranks = torch.arange(1, width + 1, device=inside.device)
        found = nth_true(inside.cumsum(1, dtype=torch.int32), ranks)
        yield run, torch.where(found < inside.shape[1], found + start, -1).int()


def _sifted(rows: Tensor, xyz: Tensor, centres: Tensor) -> Tensor:
    """Put each list through the second half of a heapsort by distance, all lists in step."""
    squares, lengths = squares_to(rows, xyz, centres), (rows >= 0).sum(1, keepdim=True)
    order = torch.arange(rows.shape[1], device=rows.device).repeat(len(rows), 1)

    def square_at(places: Tensor) -> Tensor:
        return squares.gather(1, order.gather(1, places))

    def swap(first: Tensor, second: Tensor) -> None:
        order.scatter_(
            1, torch.cat([first, second], 1), order.gather(1, torch.cat([second, first], 1))
        )

    for end in range(rows.shape[1] - 1, 0, -1):
        root, sinks = torch.zeros_like(lengths), lengths > end
        swap(root, sinks * end)
        for _ in range(end.bit_length() - 1):
            left, right = (2 * root + 1).clamp(max=end - 1), (2 * root + 2).clamp(max=end - 1)
            child = torch.where(square_at(right) > square_at(left), right, left)
            sinks = sinks & (2 * root + 1 < end) & (square_at(root) <= square_at(child))
            child = torch.where(sinks, child, root)
            swap(root, child)
            root = child
    return rows.gather(1, order)


def _at_even_steps(rows: Tensor, count: int) -> Tensor:
    """Take `count` entries of each list. A list with no more than that is kept whole."""
    lengths, slots = (rows >= 0).sum(1, keepdim=True), torch.arange(count, device=rows.device)
    # A tensor divides exactly. With a number, a device may multiply by its rounded inverse.
    steps = (lengths.float() / torch.full_like(lengths, count, dtype=torch.float32)).clamp(min=1)
    places = (steps * slots).long().clamp(max=rows.shape[1] - 1)
    return torch.where(slots < lengths, rows.gather(1, places), -1)
