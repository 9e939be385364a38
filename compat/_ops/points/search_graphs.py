"""The stacked searches as graph libraries ask for them: by batch vectors, and giving edges.

A batch vector has each point's sample, in rising order. Without one, all points are in sample 0.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.exporting import is_exporting_to_onnx, refuse_onnx
from compat._base.precision import widen
from compat._ops._checks.limits import MAX_COUNT, MAX_GROUP, MAX_LABELS
from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import check_integer, check_shape, check_tensor
from compat._ops.points._stacks import check_stacks
from compat._ops.points.furthest import stacked_furthest_point_sample
from compat._ops.points.search import stacked_knn, stacked_radius
from compat._ops.scatter._indices import count_groups
from compat.backends._shared.scatter.reduce import group_sizes
from compat.backends.onnx._steps import runs

# A radius search starts with room for at most so many neighbours in all, or so many for each point.
_FIRST_ROOM, _LEAST_FIRST_COUNT = 2**23, 64


class Clouds:
    """Checked points `x` and queries `y`, and how many of them each sample has, on the host."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        batch_x: Tensor | None,
        batch_y: Tensor | None,
        batch_size: int | None,
        names: tuple[str, str] = ("batch_x", "batch_y"),
    ) -> None:
        self.x, self.y = _as_rows("x", x), _as_rows("y", y)
        self.is_empty = not is_exporting_to_onnx() and not (self.x.numel() and self.y.numel())
        if self.is_empty:
            return
        check_stacks("axes", x=self.x, y=self.y)
        if is_exporting_to_onnx():
            counts = _unread_counts(names, (batch_x, x.shape[0]), (batch_y, y.shape[0]))
            self.counts, self.largest = counts, MAX_COUNT
            return
        x_counts = _counts(names[0], batch_x, len(x), batch_size)
        is_same = batch_y is batch_x and len(x) == len(y)
        y_counts = x_counts if is_same else _counts(names[1], batch_y, len(y), batch_size)
        samples = max(len(x_counts), len(y_counts))
        if samples > 1 and (batch_x is None or batch_y is None):
            raise ValueError(f"with several samples, give both {names[0]} and {names[1]}")
        self.counts = [pad(each, (0, samples - len(each))) for each in (x_counts, y_counts)]
        self.largest = int(x_counts.max())

    def no_edges(self) -> Tensor:
        """Return a list of no edges, `[2, 0]`."""
        return self.x.new_empty(2, 0, dtype=torch.int64)


def knn_edges(clouds: Clouds, k: int, cosine: bool, extra: bool = False) -> Tensor:
    """Return pairs `[2, edges]` of each query and its `k` nearest points, nearest first.

    With `extra` it finds one more, to make up for the query itself.
    """
    k = whole_number("k", k, 0) + extra
    if clouds.is_empty or not k:
        return clouds.no_edges()
    x, y = map(_directions, (clouds.x, clouds.y)) if cosine else (clouds.x, clouds.y)
    x_counts, y_counts = clouds.counts
    return _edges(stacked_knn(x, y, x_counts, y_counts, min(k, clouds.largest))[0])


def radius_edges(clouds: Clouds, r: float, most: int, extra: bool = False) -> Tensor:
    """Return pairs `[2, edges]` of each query and its first `most` points nearer than `r`.

    Programs pass a huge `most` to mean all, so the room for each query grows only as it fills.
    `extra` is as in `knn_edges`.
    """
    most = whole_number("max_num_neighbors", most, 0, 2**63) + extra
    if not r >= 0:
        raise ValueError(f"r must be 0 or more, not {r}")
    if clouds.is_empty or not most:
        return clouds.no_edges()
    x_counts, y_counts = clouds.counts
    most = min(most, clouds.largest)
    if is_exporting_to_onnx():
        count = whole_number("max_num_neighbors", most, 1, MAX_GROUP)
        return _edges(stacked_radius(clouds.x, clouds.y, x_counts, y_counts, r, count))
    count = max(_FIRST_ROOM // len(clouds.y), _LEAST_FIRST_COUNT)
    while True:
        count = min(count, most, MAX_GROUP)
        rows = stacked_radius(clouds.x, clouds.y, x_counts, y_counts, r, count)
        if count == most or not (rows[:, -1] >= 0).any():
            return _edges(rows)
        if count == MAX_GROUP:
            raise ValueError(
                f"a point has {MAX_GROUP:,} neighbours or more within r, which is the limit; "
                "lower r or max_num_neighbors"
            )
        count *= 4


def radius_edges_by_pointers(
    x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, r: float, most: int
) -> Tensor:
    """Return `radius_edges` for clouds whose samples start at pointers `[batch + 1]`."""
    check_stacks("axes", x=x, y=y)
    batches = []
    for name, pointers, cloud in (("ptr_x", ptr_x, x), ("ptr_y", ptr_y, y)):
        check_integer(name, pointers)
        check_shape(name, pointers, ptr_x.numel())
        if is_exporting_to_onnx():
            batches.append(runs(pointers[1:] - pointers[:-1], cloud.shape[0])[0])
            continue
        bounds = pointers.tolist()
        if bounds[:1] != [0] or bounds[-1] != len(cloud) or bounds != sorted(bounds):
            raise ValueError(f"{name} must rise from 0 to {len(cloud)}, the number of points")
        batches.append(torch.repeat_interleave(pointers.long().diff(), output_size=len(cloud)))
    return radius_edges(Clouds(x, y, batches[0], batches[1], None), r, most)


def as_graph(edges: Tensor, loop: bool, flow: str) -> Tensor:
    """Turn the pairs of a cloud's search among itself into a graph's edges."""
    check_choice("flow", flow, ("source_to_target", "target_to_source"))
    if not loop:
        edges = edges.index_select(1, (edges[0] != edges[1]).nonzero()[:, 0])
    return edges.flip(0) if flow == "source_to_target" else edges


def nearest_rows(clouds: Clouds) -> Tensor:
    """Return the row of `y` that is nearest to each row of `x`, as int64 `[len(x)]`."""
    if clouds.is_empty:
        if len(clouds.x):
            raise ValueError("x has points, but y has none for them to be near")
        return clouds.x.new_empty(0, dtype=torch.int64)
    x_counts, y_counts = clouds.counts
    if is_exporting_to_onnx():
        return stacked_knn(clouds.y, clouds.x, y_counts, x_counts, 1)[0][:, 0].long()
    if lacking := ((x_counts > 0) & (y_counts == 0)).nonzero()[:, 0].tolist():
        raise ValueError(f"sample {lacking[0]} is in batch_x, but not in batch_y")
    rows = stacked_knn(clouds.y, clouds.x, y_counts, x_counts, 1)[0][:, 0]
    if (rows < 0).any():
        raise ValueError("a point of x has no finite distance to any point of y")
    return rows.long()


def furthest_share(
    src: Tensor,
    batch: Tensor | None,
    ratio: Tensor | float,
    random_start: bool,
    batch_size: int | None,
    ptr: Tensor | Sequence[int] | None,
) -> Tensor:
    """Choose `ratio` of each sample's points, rounded up, and return their rows as int64.

    `ptr`, where each sample starts and the last one ends, takes the place of `batch`.
    """
    xyz, first = _as_rows("src", src), 0
    if random_start or ptr is not None:
        refuse_onnx("fps with random_start or ptr")
    if is_exporting_to_onnx():
        (counts,) = _unread_counts(["batch"], (batch, xyz.shape[0]))
    elif ptr is None:
        counts = _counts("batch", batch, len(xyz), batch_size)
    else:
        first, counts = _counts_from_ptr(ptr, len(xyz))
        xyz = xyz[first : first + int(counts.sum())]
    picks = _shares(counts, ratio)
    if not random_start:
        return stacked_furthest_point_sample(xyz, counts, picks, ("batch", "ratio")).long() + first
    order = _with_random_firsts(counts).to(xyz.device)
    chosen = stacked_furthest_point_sample(xyz[order], counts, picks, ("batch", "ratio"))
    return order[chosen] + first


def _shares(counts: Tensor, ratio: Tensor | float) -> Tensor:
    """Return `ratio` of each count, rounded up from a float32 product, so that 0.1 of 30 is 3."""
    shares = torch.as_tensor(ratio, device="cpu").detach().flatten().float()
    if is_exporting_to_onnx():
        return (counts * shares).ceil().long()
    if len(shares) != 1:
        if len(shares) < len(counts):
            raise ValueError(f"ratio must have 1 value, or {len(counts)}, not {len(shares)}")
        shares = shares[: len(counts)]  # The last samples may have no points.
    if not ((shares >= 0) & shares.isfinite()).all():
        raise ValueError(f"ratio must be finite and 0 or more, not {ratio}")
    return (counts * shares).ceil().clamp(max=2**62).long()


def _with_random_firsts(counts: Tensor) -> Tensor:
    """Return an order of the points that swaps a random one of each sample to its front."""
    sizes = counts[counts > 0]
    firsts = sizes.cumsum(0) - sizes
    others = firsts + torch.randint(2**62, sizes.shape, device="cpu") % sizes
    order = torch.arange(int(sizes.sum()), device="cpu")
    order[firsts], order[others] = others, firsts
    return order


def _as_rows(name: str, points: Tensor) -> Tensor:
    check_tensor(name, points)
    if not points.dim():
        raise ValueError(f"{name} must have shape [points, coordinates], not []")
    rows = points.detach().reshape(points.shape[0], math.prod(points.shape[1:]))
    return rows if rows.is_floating_point() or rows.is_complex() else rows.float()


def _directions(rows: Tensor) -> Tensor:
    """Return unit vectors, whose distances rise as their cosines fall. A zero vector gives NaN."""
    rows = widen(rows)
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return rows / lengths


def _counts(name: str, batch: Tensor | None, points: int, batch_size: int | None) -> Tensor:
    """Return each sample's number of points, on the host, up to the last sample that has any."""
    limit = (
        MAX_LABELS if batch_size is None else whole_number("batch_size", batch_size, 1, MAX_LABELS)
    )
    if batch is None:
        return torch.tensor([points], device="cpu")
    check_integer(name, batch)
    check_shape(name, batch, points)
    batch = batch.cpu()
    if (batch[1:] < batch[:-1]).any():
        raise ValueError(f"{name} must be sorted")
    for sample in batch[[0, -1]].tolist() if points else ():
        if not 0 <= sample < limit:
            raise ValueError(f"{name} holds {sample}, outside {limit:,} samples")
    return torch.bincount(batch)


def _unread_counts(names: Sequence[str], *clouds: tuple[Tensor | None, int]) -> list[Tensor]:
    """Return `_counts` of each batch vector and number of points, all as long, for an export."""
    batches = []
    for name, (batch, points) in zip(names, clouds, strict=True):
        batch = torch.zeros(points, dtype=torch.int64) if batch is None else batch
        check_integer(name, batch)
        check_shape(name, batch, points)
        batches.append(batch.long().cpu())
    samples = count_groups(torch.cat(batches))
    return [group_sizes(batch, samples) for batch in batches]


def _counts_from_ptr(ptr: Tensor | Sequence[int], points: int) -> tuple[int, Tensor]:
    bounds = torch.as_tensor(ptr, device="cpu")
    check_integer("ptr", bounds)
    check_shape("ptr", bounds, "samples + 1")
    if not len(bounds) or bounds[0] < 0 or bounds[-1] > points or (bounds[1:] < bounds[:-1]).any():
        raise ValueError(f"ptr must rise from 0 or more to at most {points}, not {bounds.tolist()}")
    return int(bounds[0]), bounds.diff().long()


def _edges(rows: Tensor) -> Tensor:
    """Turn each query's rows, which are padded with -1, into pairs, with one wait."""
    places = (rows >= 0).flatten().nonzero()[:, 0]
    return torch.stack([places // rows.shape[1], rows.flatten().index_select(0, places).long()])
