"""Searches on Pointcept's batches, where an `offset` gives the row at which each sample ends."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.deferred_checks import defers
from compat._base.exporting import is_exporting_to_onnx, refuse_onnx
from compat._ops._checks.limits import MAX_GROUP
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.points._stacks import check_stack, check_stacks, host_counts
from compat._ops.points.balls import LONGEST_LIST, ball_lists, shell_query
from compat._ops.points.neighbours import interpolate_neighbours
from compat._ops.points.search import stacked_knn
from compat._ops.points.thread_order import stacked_furthest_by_threads
from compat._ops.scatter._indices import count_groups
from compat.backends._shared.points.pairs import widen_both
from compat.backends._shared.points.stacked import squares_to
from compat.backends._shared.scatter.reduce import group_sizes
from compat.backends.onnx._steps import runs

# pointops starts each search from this squared distance, so it is that of a missing neighbour.
_NOWHERE = 1e10


def sample_sizes(name: str, offset: Tensor, rows: int | None = None) -> list[int]:
    """Return each sample's size, once `offset` is known to rise, and to end at `rows` if given."""
    refuse_onnx("op on offsets of samples")
    check_shape(name, offset, "batch")
    given = offset.tolist()
    if any(end % 1 for end in given):  # The original takes floats too.
        raise ValueError(f"{name} must hold whole numbers, but is {given}")
    ends = [0, *map(int, given)]
    sizes = [end - start for start, end in pairwise(ends)]
    if any(size < 0 for size in sizes):
        raise ValueError(f"{name} must rise from 0 or more, but is {ends[1:]}")
    if rows is not None and ends[-1] != rows:
        raise ValueError(f"{name} must end at {rows}, the number of points, but is {ends[1:]}")
    return sizes


def sample_counts(name: str, offset: Tensor, rows: int | None = None) -> Tensor:
    """Return `sample_sizes` as int64 on the host. An ONNX export works them out unread."""
    if not is_exporting_to_onnx():
        return host_counts(sample_sizes(name, offset, rows))
    check_shape(name, offset, "batch")
    return offset.long() - pad(offset.long(), (1, 0))[:-1]


def samples_of_points(offset: Tensor) -> Tensor:
    """Return each point's sample, as int64 `[points]`."""
    if is_exporting_to_onnx():
        return runs(sample_counts("offset", offset))[0]
    points = sum(sample_sizes("offset", offset))
    rows = torch.arange(points, device=offset.device)
    return torch.searchsorted(offset.long().contiguous(), rows, right=True)


def offset_of_samples(batch: Tensor) -> Tensor:
    """Return the int32 offset of points whose samples are `batch`, `[points]`."""
    check_integer("batch", batch)
    check_shape("batch", batch, "points")
    if is_exporting_to_onnx():
        return group_sizes(batch, count_groups(batch)).cumsum(0).int()
    if (batch < 0).any():
        raise ValueError(f"batch must be 0 or more, but holds {int(batch.min())}")
    return batch.bincount().cumsum(0).int()


def _stacks(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the points, the centres and their counts. The points stand in for missing centres."""
    check_stack("xyz", xyz, 3)
    sizes = sample_counts("offset", offset, xyz.shape[0])
    if new_xyz is None or new_offset is None:
        return xyz.detach(), xyz.detach(), sizes, sizes
    check_stacks(3, xyz=xyz, new_xyz=new_xyz)
    check_shape("new_offset", new_offset, sizes.shape[0])
    centre_sizes = sample_counts("new_offset", new_offset, new_xyz.shape[0])
    return xyz.detach(), new_xyz.detach(), sizes, centre_sizes


def _can_stay_on_the_device(xyz: Tensor, offset: Tensor) -> bool:
    """Tell whether a GPU's kernel could check these offsets itself, which spares a wait."""
    if not (isinstance(xyz, Tensor) and isinstance(offset, Tensor) and defers(xyz)):
        return False
    is_whole = offset.dtype in (torch.int32, torch.int64)
    return is_whole and offset.dim() == 1 and offset.device == xyz.device


def nearest_in_samples(
    nsample: int, xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the rows of each centre's nearest points and their distances, as `knn_query` does."""
    count = whole_number("nsample", nsample, 1, MAX_GROUP)
    centres, ends = (
        (xyz, offset) if new_xyz is None or new_offset is None else (new_xyz, new_offset)
    )
    if _can_stay_on_the_device(xyz, offset) and _can_stay_on_the_device(centres, ends):
        check_stacks(3, xyz=xyz, new_xyz=centres)
        counts = [pad(each, (1, 0)).diff() for each in (offset, ends)]
        names = "offset's steps", "new_offset's steps"
        rows, squares = stacked_knn(xyz, centres, counts[0], counts[1], count, names)
    else:
        rows, squares = stacked_knn(*_stacks(xyz, offset, new_xyz, new_offset), count)
    return torch.where(squares < _NOWHERE, rows, -1), squares.clamp(max=_NOWHERE).sqrt()


def dilated_nearest(
    nsample: int, xyz: Tensor, offset: Tensor, new_xyz: Tensor, new_offset: Tensor, dilation: int
) -> Tensor:
    """Return the rows of every `dilation + 1`th nearest point, as `[centres, nsample]`.

    In a sample with too few points for that, the steps shrink so as to end at its furthest.
    """
    count = whole_number("nsample", nsample, 1, MAX_GROUP)
    reach = 1 + (count - 1) * (whole_number("dilation", dilation, 0) + 1)
    check_stacks(3, xyz=xyz, new_xyz=new_xyz)
    check_shape("new_offset", new_offset, "batch")
    rows, _ = nearest_in_samples(reach, xyz, offset, new_xyz, new_offset)

    def ranks_among(size: int) -> list[int]:
        skipped = dilation if size >= reach else max(size - 1, 0) / max(count - 1, 1) - 1
        return [int((skipped + 1) * slot) for slot in range(count)]

    by_sample = [ranks_among(size) for size in sample_sizes("offset", offset)]
    ranks = torch.tensor(by_sample, dtype=torch.int64, device=rows.device).view(-1, count)
    return rows.gather(1, ranks[samples_of_points(new_offset).to(rows.device)])


def interpolate_from_nearest(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int
) -> Tensor:
    """Return at each of `new_xyz` the mean of `k` nearest points' features, by closeness."""
    check_stacks(3, xyz=xyz, new_xyz=new_xyz)
    check_floats("feat", feat, xyz.shape[0], "channels")
    check_same_device(xyz=xyz, feat=feat)
    check_shape("new_offset", new_offset, "batch")
    count = whole_number("k", k, 1, MAX_GROUP)
    return interpolate_neighbours(
        feat, *nearest_in_samples(count, xyz, offset, new_xyz, new_offset)
    )


def shell_in_samples(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None,
    new_offset: Tensor | None,
    at_random: bool,
) -> tuple[Tensor, Tensor]:
    """Return the rows of points in each centre's shell and their distances, `[centres, nsample]`.

    They are chosen as `ball_query` does, or `at_random`: first in a new order of each sample.
    """
    xyz, centres, counts, centre_counts = _stacks(xyz, offset, new_xyz, new_offset)
    search = centres, counts, centre_counts, nsample, min_radius, max_radius
    if at_random:
        refuse_onnx("random_ball_query")
        order = _shuffled_rows(counts.tolist(), offset.device).to(xyz.device)
        places = shell_query(xyz.index_select(0, order[:-1]), *search, False)
        rows = order[places]
    else:
        rows = shell_query(xyz, *search, True)
    squares = squares_to(rows, *widen_both(xyz, centres))
    return rows, torch.where(rows < 0, _NOWHERE, squares).sqrt()


def _shuffled_rows(sizes: list[int], device: torch.device) -> Tensor:
    """Return each sample's rows in a random order, and then -1. It draws as pointops does."""
    orders, start = [], 0
    for size in sizes:
        orders.append(torch.randperm(size, dtype=torch.int32, device=device) + start)
        start += size
    return torch.cat([*orders, torch.full([1], -1, dtype=torch.int32, device=device)])


def furthest_in_samples(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """Return the rows that furthest-point sampling chooses, as many as `new_offset` says."""
    check_stack("xyz", xyz, 3)
    sizes = sample_counts("offset", offset, xyz.shape[0])
    picks = sample_counts("new_offset", new_offset)
    names = "offset", "new_offset"
    return stacked_furthest_by_threads(xyz, sizes, picks, names)


def balls_in_samples(
    coords: Tensor, batch_idxs: Tensor, batch_offsets: Tensor, radius: float
) -> tuple[Tensor, Tensor]:
    """Return `ball_lists` of up to 1,000 points. `batch_offsets` starts with a 0."""
    check_stack("coords", coords, 3)
    check_integer("batch_idxs", batch_idxs)
    check_shape("batch_idxs", batch_idxs, len(coords))
    check_shape("batch_offsets", batch_offsets, "batch + 1")
    bounds = batch_offsets.cpu()
    sizes = sample_sizes("batch_offsets", bounds, len(coords))
    if sizes[:1] != [0]:
        raise ValueError(f"batch_offsets must start with 0, but is {bounds.tolist()}")
    if not torch.equal(batch_idxs.cpu().long(), samples_of_points(bounds[1:])):
        raise ValueError("batch_idxs must name the sample in which batch_offsets puts each point")
    return ball_lists(coords, host_counts(sizes[1:]), radius, LONGEST_LIST)
