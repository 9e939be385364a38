"""Runs the searches of batched clouds on stacked ones, whose samples lie one after another.

Samples of about one size are padded into one batch, so that many small ones take few calls. The
counts lie on the host, and nothing here waits for the device.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from compat._base.devices import uploaded
from compat._base.padding import pad
from compat.backends import Limit
from compat.backends._shared.layout import joined
from compat.backends._shared.points.pairs import widen_both

BAD_COUNTS = (
    "ball_query: xyz_batch_cnt and center_xyz_batch_cnt must hold counts that add up to "
    "the numbers of points and centres"
)
BAD_SAMPLE_SIZES = (
    "a search among stacked points: the samples' counts or offsets must add up to the numbers "
    "of points and centres"
)
UP_TO_THREE_AXES = Limit("up to 3 axes", lambda xyz: xyz.shape[1] <= 3)
# A batch may have so many pairs for each that it needs, and so many more.
_MOST_GROWTH, _SPARE_PAIRS = 1.5, 2**20

# From clouds `[batch, points, axes]`, centres and a count, to int32 `[batch, centres, count]`.
Search = Callable[[Tensor, Tensor, int], Tensor]
# From clouds `[batch, points, axes]` and a count, to int32 `[batch, count]`.
Choose = Callable[[Tensor, int], Tensor]


def sample_by_sample(
    ball_query: Callable[..., Tensor],
    xyz: Tensor,
    centres: Tensor,
    sizes: list[int],
    centre_sizes: list[int],
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    """Run the batched `ball_query` on each sample, with the result of `stacked_ball_query`."""
    found = []
    for cloud, own in zip(xyz.split(sizes or [0]), centres.split(centre_sizes or [0]), strict=True):
        # No ball holds this point 0, which tells an empty ball from one with the true first.
        shifted = pad(cloud, (0, 0, 1, 0), value=torch.inf)
        found.append(ball_query(shifted[None], own[None], min_radius, max_radius, count)[0])
    indices = torch.cat(found) - 1
    indices[:, 1:].clamp_(min=0)
    return indices


def nearest_in_stacks(
    nearest: Search, xyz: Tensor, centres: Tensor, point_counts: Tensor, counts: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Return the results of `stacked_knn`, given a search for the `nearest` points in a batch."""

    def existing(clouds: Tensor, own: Tensor, k: int) -> Tensor:
        found = min(k, clouds.shape[1])
        return pad(nearest(clouds, own, found), (0, k - found), value=clouds.shape[1])

    xyz, centres = widen_both(xyz, centres)
    return with_squares(
        search_in_stacks(existing, xyz, centres, point_counts, counts, k), xyz, centres
    )


def with_squares(rows: Tensor, xyz: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Return the results of `stacked_knn` from the `rows` of the nearest points, or -1."""
    squares = squares_to(rows, xyz, centres)
    return torch.where(squares < torch.inf, rows, -1), squares


def squares_to(rows: Tensor, xyz: Tensor, centres: Tensor) -> Tensor:
    """Return the squared distances from `centres` to `rows` of `xyz`, `[centres, k]`.

    Row -1 is infinitely far, and so is a point whose distance is NaN.
    """
    columns = pad(xyz.T, (1, 0), value=torch.inf)
    places = rows.flatten() + 1
    squares = centres.new_zeros(rows.shape)
    for column, own in zip(columns, centres.T, strict=True):
        squares += (column.index_select(0, places).view(rows.shape) - own[:, None]).square_()
    return squares.nan_to_num_(torch.inf, torch.inf)


def spans(point_counts: Tensor, centre_counts: Tensor) -> Iterator[tuple[slice, slice]]:
    """Yield the rows of the points, and of the centres, of each sample that has both."""
    point, centre = 0, 0
    for points, centres in zip(point_counts.tolist(), centre_counts.tolist(), strict=True):
        if points and centres:
            yield slice(point, point + points), slice(centre, centre + centres)
        point, centre = point + points, centre + centres


def search_in_stacks(
    search: Search, xyz: Tensor, centres: Tensor, point_counts: Tensor, counts: Tensor, count: int
) -> Tensor:
    """Return the rows of `xyz` that `search` finds for each centre, as `[centres, count]`.

    Its clouds are padded with NaN. An index past a sample's own points becomes -1.
    """
    points, queries = _Stack(point_counts), _Stack(counts)
    # Row 0 of the results is for the centres of samples without points.
    results = [xyz.new_full((1, count), -1, dtype=torch.int32)]
    places, taken = torch.zeros(len(centres), dtype=torch.int64, device="cpu"), 1
    for samples in _batches(points.sizes, queries.sizes):
        found = search(points.padded(xyz, samples), queries.padded(centres, samples), count)
        results.append(points.rows_at(found, samples, -1).flatten(0, 1))
        taken = queries.note_places(places, samples, taken)
    return torch.cat(results).index_select(0, uploaded(places, xyz.device))


def furthest_in_stacks(
    choose: Choose, xyz: Tensor, point_counts: Tensor, pick_counts: Tensor
) -> Tensor:
    """Return the result of `stacked_furthest_point_sample`, given the same for a batch.

    Its clouds are padded with NaN, and have at least as many points as it must choose.
    """
    points, picks = _Stack(point_counts), _Stack(pick_counts)
    results = []
    places, taken = torch.zeros(sum(picks.sizes), dtype=torch.int64, device="cpu"), 0
    for samples in _batches(points.sizes, picks.sizes):
        count = picks.largest(samples)
        chosen = choose(points.padded(xyz, samples, at_least=count), count)
        results.append(points.rows_at(chosen, samples).flatten())
        taken = picks.note_places(places, samples, taken)
    if not results:
        return xyz.new_empty(0, dtype=torch.int32)
    return joined(results, 0).index_select(0, uploaded(places, xyz.device))


def _batches(sizes: Sequence[int], other_sizes: Sequence[int]) -> Iterator[list[int]]:
    """Yield lists of samples that are worth padding to one size. It skips those with no pair."""
    samples = [n for n in range(len(sizes)) if sizes[n] and other_sizes[n]]
    samples.sort(key=lambda n: (sizes[n], other_sizes[n]))
    batch: list[int] = []
    pairs = widest = 0
    for n in samples:
        own = sizes[n] * other_sizes[n]
        padded = (len(batch) + 1) * sizes[n] * max(widest, other_sizes[n])
        if padded > _MOST_GROWTH * (pairs + own) + _SPARE_PAIRS:
            yield batch
            batch, pairs, widest = [], 0, 0
        batch.append(n)
        pairs, widest = pairs + own, max(widest, other_sizes[n])
    if batch:
        yield batch


class _Stack:
    """Where the samples of a stack lie."""

    def __init__(self, counts: Tensor) -> None:
        self.sizes: list[int] = counts.tolist()
        counts = counts.long().cpu()
        self._bounds = torch.stack([counts.cumsum(0) - counts, counts])

    def largest(self, samples: list[int]) -> int:
        return max(self.sizes[n] for n in samples)

    def padded(self, points: Tensor, samples: list[int], at_least: int = 0) -> Tensor:
        """Return these samples' points as `[samples, largest, axes]`, padded with NaN."""
        rows, exists = self._rows(samples, max(self.largest(samples), at_least))
        taken = points.index_select(0, uploaded((rows * exists).flatten(), points.device))
        return torch.where(
            uploaded(exists[..., None], points.device), taken.view(*rows.shape, -1), torch.nan
        )

    def rows_at(self, indices: Tensor, samples: list[int], otherwise: int | None = None) -> Tensor:
        """Turn `[samples, ...]` into rows. The padding becomes `otherwise`, or the first row."""
        bounds = uploaded(self._bounds[:, samples].int(), indices.device)
        starts, sizes = bounds.view(2, -1, *[1] * (indices.dim() - 1))
        return torch.where(
            indices < sizes, indices + starts, starts if otherwise is None else otherwise
        )

    def note_places(self, places: Tensor, samples: list[int], first: int) -> int:
        """Note where these samples' rows lie in a padded batch at `first`, and return its end."""
        rows, exists = self._rows(samples, self.largest(samples))
        places[rows[exists]] = exists.flatten().nonzero()[:, 0] + first
        return first + rows.numel()

    def _rows(self, samples: list[int], length: int) -> tuple[Tensor, Tensor]:
        starts, sizes = self._bounds[:, samples, None]
        steps = torch.arange(length, device="cpu")
        return starts + steps, steps < sizes
