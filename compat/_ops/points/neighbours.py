"""Works on the features `[points, channels]` of points' neighbours, in a few lines of torch.

A neighbour is a row of the features, and row -1 stands for one that does not exist. Results are
float32, or float64 for float64, whatever autocast says.
"""

from functools import reduce

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat._base.exporting import added_rows
from compat._base.padding import pad
from compat._base.precision import widen, working_dtype
from compat._ops._checks.limits import check_values
from compat._ops._checks.settings import check_or_clamp_indices
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops._joining import join
from compat.backends._shared.recompute import recomputed
from compat.backends._shared.scatter.row_sums import weighted_row_sums

_STRAY = "pointops: an index lies outside the points"


def take_neighbours(name: str, features: Tensor, idx: Tensor, wraps: bool = False) -> Tensor:
    """Return the features at `idx`, `[centres, count]`, as `[centres, count, channels]`.

    Row -1 gives zeros, or if it `wraps` the last row. Errors call the features by `name`.
    """
    check_floats(name, features, "points", "channels")
    check_shape("idx", idx, "centres", "count")
    check_same_device(**{name: features, "idx": idx})
    check_values("the gathered features", *idx.shape, features.shape[1])
    rows, strays = _checked_rows("idx", idx, features.shape[0], lowest=-1)
    return _spoiled(_take(widen(features), rows, wraps), strays)


def neighbour_offsets(xyz: Tensor, centres: Tensor, idx: Tensor, wraps: bool = False) -> Tensor:
    """Return where each centre's neighbours lie from it, as `[centres, count, 3]`.

    Row -1 gives zeros, or if it `wraps` the offset of the last point.
    """
    check_floats("xyz", xyz, "points", 3)
    places = take_neighbours("xyz", xyz, idx, wraps)
    check_floats("new_xyz", centres, idx.shape[0], 3)
    check_same_device(xyz=xyz, new_xyz=centres)
    offsets = places - widen(centres)[:, None]
    return offsets if wraps else torch.where(idx[..., None] < 0, 0, offsets)


def group_neighbours(
    features: Tensor, xyz: Tensor, centres: Tensor, idx: Tensor, with_xyz: bool, wraps: bool = False
) -> Tensor:
    """Return `take_neighbours`, and `with_xyz` put `neighbour_offsets` before its channels."""
    grouped = take_neighbours("feat", features, idx, wraps)
    if not with_xyz:
        return grouped
    check_shape("xyz", xyz, features.shape[0], 3)
    return join(_widen_all(neighbour_offsets(xyz, centres, idx, wraps), grouped), 2)


def interpolate_neighbours(features: Tensor, rows: Tensor, distances: Tensor) -> Tensor:
    """Return the mean of each centre's neighbours, weighted by one over their distances.

    `rows` and `distances`, `[centres, count]`, come from a search. Row -1 is the last row.
    """
    least = distances.new_full((1,), 1e-8)  # An ONNX export would take such a scalar for 0.
    features, closeness = _widen_all(features, 1 / (distances + least))
    features = _never_empty(features)
    weights = closeness / closeness.sum(1, keepdim=True)
    centres = torch.arange(rows.shape[0], device=rows.device)
    rows = torch.where(rows < 0, features.shape[0] - 1, rows).long()
    return weighted_row_sums(features, rows, weights, centres, rows.shape[0])


def subtract_neighbours(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    """Return each row of `input1` less its neighbours in `input2`, `[centres, count, channels]`."""
    neighbours = take_neighbours("input2", input2, idx)
    check_floats("input1", input1, idx.shape[0], input2.shape[1])
    check_same_device(input1=input1, input2=input2)
    return widen(input1)[:, None] - neighbours


def aggregate_neighbours(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """Return the weighted sum of each centre's neighbours plus `position`, `[centres, channels]`.

    `position` is `[centres, count, channels]`, and `weight` is `[centres, count, width]`. Channel
    c takes the weight `c % width`.
    """
    check_floats("input", input, "points", "channels")
    check_shape("idx", idx, "centres", "count")
    check_floats("position", position, *idx.shape, input.shape[1])
    check_floats("weight", weight, *idx.shape, "width")
    check_same_device(input=input, position=position, weight=weight, idx=idx)
    if input.shape[1] and not weight.shape[2]:
        raise ValueError("weight must have at least one channel")
    rows, strays = _checked_rows("idx", idx, input.shape[0], lowest=-1)
    return _spoiled(_aggregate(input, position, weight, rows), _in_any_column(strays))


@recomputed
def _aggregate(features: Tensor, position: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
    features, position, weight = _widen_all(features, position, weight)
    shared = torch.arange(features.shape[1], device=rows.device) % max(weight.shape[2], 1)
    return ((_take(features, rows) + position) * weight.index_select(2, shared)).sum(1)


def relate_pairs(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """Return each pair's product of a query and a key, summed with `weight`, `[pairs, groups]`.

    `query` and `key` are `[points, groups, channels]`, `weight` is `[channels]`, and the indices,
    `[pairs]`, are rows of the queries and of the keys.
    """
    check_floats("query", query, "points", "groups", "channels")
    check_floats("key", key, "points", *query.shape[1:])
    check_floats("weight", weight, query.shape[2])
    check_same_device(query=query, key=key, weight=weight)
    targets, sources, strays = _checked_pairs(index_target, index_refer, query, key)
    return _spoiled(_relate(query, key, weight, targets, sources), strays)


@recomputed
def _relate(query: Tensor, key: Tensor, weight: Tensor, targets: Tensor, sources: Tensor) -> Tensor:
    query, key, weight = _widen_all(query, key, weight)
    return ((query * weight).index_select(0, targets) * key.index_select(0, sources)).sum(2)


def fuse_pairs(weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor) -> Tensor:
    """Add each pair's weighted value to its target's row, and return `[points, groups, channels]`.

    `value` has that shape too, `weight` is `[pairs, groups]`, and the indices are `[pairs]`.
    """
    check_floats("value", value, "points", "groups", "channels")
    targets, sources, strays = _checked_pairs(index_target, index_refer, value, value)
    check_floats("weight", weight, targets.shape[0], value.shape[1])
    check_same_device(weight=weight, value=value)
    return _fuse(_spoiled(weight, strays), value, targets, sources)


@recomputed
def _fuse(weight: Tensor, value: Tensor, targets: Tensor, sources: Tensor) -> Tensor:
    weight, value = _widen_all(weight, value)
    terms = value.index_select(0, sources) * weight[..., None]
    return added_rows(value.new_zeros(value.shape), targets, terms)


def _widen_all(*tensors: Tensor) -> list[Tensor]:
    dtype = working_dtype(reduce(torch.promote_types, [tensor.dtype for tensor in tensors]))
    return [tensor.to(dtype) for tensor in tensors]


def _never_empty(features: Tensor) -> Tensor:
    return pad(features, (0, 0, 0, 1)) if is_known(features.shape[0] == 0) else features


def _take(features: Tensor, rows: Tensor, wraps: bool = False) -> Tensor:
    features = _never_empty(features) if wraps else pad(features, (0, 0, 0, 1))
    places = torch.where(rows < 0, features.shape[0] - 1, rows).flatten()
    return features.index_select(0, places).view(*rows.shape, features.shape[1])


def _checked_rows(
    name: str, indices: Tensor, points: int, lowest: int = 0
) -> tuple[Tensor, Tensor | None]:
    """Return int64 rows that are safe to read, and on a GPU flags of those that strayed."""
    check_integer(name, indices)
    return check_or_clamp_indices(indices, name, lowest, points - 1, _STRAY)


def _checked_pairs(
    index_target: Tensor, index_refer: Tensor, targets: Tensor, sources: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    check_shape("index_target", index_target, "pairs")
    check_shape("index_refer", index_refer, index_target.shape[0])
    check_same_device(features=sources, index_target=index_target, index_refer=index_refer)
    check_values("the gathered features", index_target.shape[0], *sources.shape[1:])
    to, stray_to = _checked_rows("index_target", index_target, targets.shape[0])
    of, stray_of = _checked_rows("index_refer", index_refer, sources.shape[0])
    return to, of, None if stray_to is None or stray_of is None else stray_to | stray_of


def _in_any_column(strays: Tensor | None) -> Tensor | None:
    return None if strays is None else strays.any(1)


def _spoiled(values: Tensor, strays: Tensor | None) -> Tensor:
    """Put NaN along the last axis wherever an index strayed."""
    return values if strays is None else torch.where(strays[..., None], torch.nan, values)
