"""Greedy suppression: the device compares the boxes, and the host goes through them in order.

The device fills a table with a bit for each pair of boxes that share a label, a strip of rows at a
time. A round ends when its table is full, and the next one leaves out what that one has settled.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from compat.backends._shared.boxes.shapes import clips_at_once
from compat.backends.portable._host import upload

_Rows = NDArray[np.int64]
_Pairs = tuple[_Rows, _Rows]
# Whether each box of the first tensor suppresses its match in the second.
_Test = Callable[[Tensor, Tensor], Tensor]


class _Budget(NamedTuple):
    strip_pairs: int
    round_pairs: int


_ON_A_CPU, _ON_AN_ACCELERATOR = _Budget(2**18, 2**24), _Budget(2**24, 2**28)
_STRIP_ROWS = 2048  # A taller strip would spend most of its work on pairs that are not wanted.
_BLOCK_ROWS = 256  # The host lists the pairs of this many rows at a time.


class ExactTest(NamedTuple):
    """A costly test of paired rows of `boxes`, for the pairs that a rough one has flagged."""

    boxes: Tensor
    test: _Test


class _Strip(NamedTuple):
    """Rows `top` to `bottom` against columns `left` to `right`, which are multiples of 8."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def pairs(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)


def find_leaders(
    corners: Tensor, labels: Tensor | None, test: _Test, exact: ExactTest | None = None
) -> Tensor:
    """Return for each box the kept box that suppresses it, or else the box itself.

    The boxes come best first, as `corners` `[boxes, 4]`, and `test` takes tensors of those that
    broadcast. The result is on the host.
    """
    leaders = np.arange(len(corners), dtype=np.int64)
    waiting, groups = _by_label(len(corners), labels)
    budget = _ON_A_CPU if corners.device.type == "cpu" else _ON_AN_ACCELERATOR
    while len(waiting):
        strips = _plan_round(groups, budget)
        tables = _compare(corners, waiting, groups, strips, test)
        alive = np.arange(len(waiting) + 7) < len(waiting)  # The last byte may have spare bits.
        pairs = _flagged_pairs(strips, tables, alive)
        if exact is not None:
            pairs = _confirmed(pairs, waiting, exact)
        for rows, columns in pairs:
            _suppress(rows, columns, alive)
            # Backwards, since of the values for one place the last stays.
            from_kept = np.flatnonzero(alive[rows])[::-1]
            leaders[waiting[columns[from_kept]]] = waiting[rows[from_kept]]
        alive[: strips[-1].bottom] = False
        left = np.flatnonzero(alive)
        waiting, groups = waiting[left], groups[left]
    return torch.from_numpy(leaders)


def _by_label(count: int, labels: Tensor | None) -> tuple[_Rows, _Rows]:
    """Return the boxes in order of label, and for each a number that rises with its label."""
    if labels is None:
        return np.arange(count, dtype=np.int64), np.zeros(count, np.int64)
    labels, order = labels.detach().sort(stable=True)
    boxes, groups = _download(torch.stack([order, (labels != labels.roll(1)).cumsum(0)]))
    return boxes, groups


def _plan_round(groups: _Rows, budget: _Budget) -> list[_Strip]:
    strips: list[_Strip] = []
    top = pairs = 0
    while top < len(groups) and pairs < budget.round_pairs:
        left = top - top % 8
        ends = np.searchsorted(groups, groups[top : top + _STRIP_ROWS], "right")
        sizes = np.arange(1, len(ends) + 1) * (ends - left)
        height = max(1, int(np.searchsorted(sizes, budget.strip_pairs, "right")))
        end = int(ends[height - 1])
        strips.append(_Strip(top, top + height, left, end + -end % 8))
        top, pairs = top + height, pairs + strips[-1].pairs
    return strips


def _compare(
    corners: Tensor, waiting: _Rows, groups: _Rows, strips: list[_Strip], test: _Test
) -> list[NDArray[np.uint8]]:
    """Return each strip's bits, `[rows, columns / 8]`, at the cost of one wait."""
    width = strips[-1].right  # Columns beyond the last box repeat the first ones.
    both = np.stack([np.resize(waiting, width), np.resize(groups, width)])
    places, labels = _upload(both, corners.device)
    boxes = corners.index_select(0, places)
    # As `[8, bytes]`, the columns of a byte lie on an outer axis, along which a sum is quick.
    box_planes = boxes.view(-1, 8, 4).permute(2, 1, 0).contiguous().permute(1, 2, 0)
    label_planes = labels.view(-1, 8).T.contiguous()
    bit_values = _upload(1 << np.arange(8, dtype=np.uint8), corners.device)[:, None]
    tables = []
    for top, bottom, left, right in strips:
        columns = slice(left // 8, right // 8)
        flags = test(boxes[top:bottom, None, None], box_planes[:, columns])
        if groups[top] != groups[min(right, len(groups)) - 1]:
            flags &= labels[top:bottom, None, None] == label_planes[:, columns]
        tables.append((flags * bit_values).sum(1, dtype=torch.uint8))
    joined = _download(torch.cat([table.flatten() for table in tables]))
    parts = np.split(joined, np.cumsum([table.numel() for table in tables[:-1]], dtype=np.int64))
    return [part.reshape(table.shape) for part, table in zip(parts, tables, strict=True)]


def _flagged_pairs(
    strips: list[_Strip], tables: list[NDArray[np.uint8]], alive: NDArray[np.bool_]
) -> Iterator[_Pairs]:
    """Yield, block by block, the flagged pairs of a box and a later one that are still alive."""
    for strip, table in zip(strips, tables, strict=True):
        for top in range(strip.top, strip.bottom, _BLOCK_ROWS):
            rows = top + np.flatnonzero(alive[top : min(top + _BLOCK_ROWS, strip.bottom)])
            left = top - top % 8
            block = table[rows - strip.top, (left - strip.left) // 8 :]
            block &= np.packbits(alive[left : strip.right], bitorder="little")
            filled = np.flatnonzero(block != 0)
            bits = np.unpackbits(block.ravel()[filled], bitorder="little")
            ones = np.flatnonzero(bits.view(np.bool_))
            lines, columns = np.divmod(8 * filled[ones >> 3] + (ones & 7), strip.right - left)
            first, second = rows[lines], left + columns
            later = second > first
            yield first[later], second[later]


def _confirmed(flagged: Iterable[_Pairs], waiting: _Rows, exact: ExactTest) -> Iterator[_Pairs]:
    """Yield the flagged pairs that pass the exact test, in batches that are worth a wait."""
    for batch in _batches(flagged, clips_at_once(exact.boxes.device)):
        first, second = exact.boxes[_upload(waiting[batch], exact.boxes.device)]
        rows, columns = batch[:, _download(exact.test(first, second))]
        yield rows, columns


def _batches(blocks: Iterable[_Pairs], most: int) -> Iterator[_Rows]:
    """Yield the blocks' pairs as `[2, pairs]`, joined until one more like the last is too many."""
    gathered, count = [], 0
    for rows, columns in blocks:
        gathered.append(np.stack([rows, columns]))
        count += len(rows)
        if count + len(rows) > most:
            yield np.concatenate(gathered, 1)
            gathered, count = [], 0
    if count:
        yield np.concatenate(gathered, 1)


def _suppress(rows: _Rows, columns: _Rows, alive: NDArray[np.bool_]) -> None:
    """Let each box of `rows`, which rise, remove its `columns` if it is still alive."""
    edges = np.flatnonzero(np.diff(rows, prepend=-1, append=-1))
    runs = zip(rows[edges[:-1]].tolist(), edges[:-1].tolist(), edges[1:].tolist(), strict=True)
    for row, start, stop in runs:
        if alive[row]:
            alive[columns[start:stop]] = False


def _download(tensor: Tensor) -> NDArray[Any]:
    return tensor.cpu().numpy()


def _upload(array: NDArray[Any], device: torch.device) -> Tensor:
    return upload(torch.from_numpy(array), device)
