"""Checks a routing map, and works out the rows to which it sends each token, without a wait."""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.deferred_checks import defers, flag_invalid
from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import (
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
    check_tensor,
)
from compat._ops.experts.padding import as_rows, read_splits, resize_groups, rounded_up
from compat._ops.experts.permute import permute, permute_choices, unpermute
from compat.backends._shared.experts.places import NOWHERE

_MAP_TYPES = ("mask", "index")
_BAD_CHUNKS = (
    "split_sizes must add up to the rows of inp, and sorted_index must name each chunk once"
)


class Sorted(NamedTuple):
    """Tokens sorted by expert, their probabilities, and the `places` of `permute`."""

    rows: Tensor
    probs: Tensor | None
    places: Tensor


def sort_tokens(
    x: Tensor, probs: Tensor | None, routing_map: Tensor, rows: Any, map_type: str
) -> Sorted:
    """Sort copies of `x`, `[tokens, hidden]`, by expert and then by token, and keep `rows` of them.

    A "mask" is `[tokens, experts]`. An "index" map is `[tokens, choices]`, and with it 0 rows
    means all. `probs` has the map's shape.
    """
    check_choice("map_type", map_type, _MAP_TYPES)
    check_floats("inp", x, "tokens", "hidden")
    check_shape("routing_map", routing_map, len(x), "experts" if map_type == "mask" else "topk")
    if probs is not None:
        check_floats("probs", probs, *routing_map.shape)
    check_same_device(inp=x, routing_map=routing_map, probs=probs)
    whole_number("the size of routing_map", routing_map.numel(), 0, NOWHERE - 1)
    rows = whole_number("num_out_tokens", rows, 0, NOWHERE - 1)
    if map_type == "mask":
        places = _places_of_mask(routing_map.bool())
    else:
        check_integer("routing_map", routing_map)
        places, rows = _places_of_indices(routing_map), rows or routing_map.numel()
    sorted_probs = None if probs is None else permute_choices(probs, places, rows)
    return Sorted(permute(x, places, rows), sorted_probs, places)


def sort_and_pad_tokens(
    x: Tensor, probs: Tensor, routing_map: Tensor, counts: Tensor, multiple: int
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor]:
    """Do as `sort_tokens` does with a mask, and pad each expert's `counts` rows to a multiple.

    It also returns the padding before each expert, or `None` for none at all, and the new counts.
    """
    check_shape("routing_map", routing_map, "tokens", "experts")
    sizes = read_splits("tokens_per_expert", counts, routing_map.shape[1])
    if sizes != (routed := routing_map.bool().sum(0).tolist()):
        raise ValueError(f"tokens_per_expert is {sizes}, but routing_map has {routed}")
    padded = rounded_up(sizes, whole_number("align_size", multiple))
    rows, row_probs, places = sort_tokens(x, probs, routing_map, sum(sizes), "mask")
    assert row_probs is not None
    gains = [new - old for old, new in zip(sizes, padded, strict=True)]
    on_host = torch.tensor([[*accumulate(gains, initial=0)][:-1], padded], device="cpu")
    offsets, new_counts = on_host.to(x.device, non_blocking=True)
    return (
        resize_groups(rows, sizes, padded),
        resize_groups(row_probs[:, None], sizes, padded).squeeze(1),
        places,
        offsets if any(gains) else None,
        new_counts,
    )


def unsort_tokens(
    y: Tensor,
    places: Tensor,
    probs: Tensor | None,
    shape: Any,
    map_type: str,
    pad_offsets: Tensor | None,
) -> Tensor:
    """Return the sum of each token's rows of `y`, times their `probs`, as `[tokens, hidden]`."""
    check_choice("map_type", map_type, _MAP_TYPES)
    check_floats("inp", y, "rows", "hidden")
    check_tensor("row_id_map", places)
    if places.dtype != torch.int32 or places.dim() != 2:
        raise ValueError(
            "row_id_map must be the one that moe_permute returned, "
            f"not {places.dtype} {list(places.shape)}"
        )
    if probs is not None:
        check_floats("merging_probs", probs, *places.shape)
    check_same_device(inp=y, row_id_map=places, merging_probs=probs, pad_offsets=pad_offsets)
    if shape is not None and list(shape) != [len(places), y.shape[1]]:
        raise ValueError(f"restore_shape must be {[len(places), y.shape[1]]}, not {list(shape)}")
    if pad_offsets is not None:
        y = _without_padding(y, places, pad_offsets)
    return unpermute(y, places, probs)


def sort_chunks(
    x: Tensor, probs: Tensor | None, sizes: Tensor, order: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Cut `x`, `[rows, hidden]`, and `probs`, `[rows]`, into chunks, and put these in `order`.

    A GPU checks `sizes` and `order` that lie on it without a wait, and an NPU waits once.
    """
    check_floats("inp", x, "rows", "hidden")
    if probs is not None:
        check_floats("probs", probs, len(x))
    check_same_device(inp=x, probs=probs)
    for name, vector in (("split_sizes", sizes), ("sorted_index", order)):
        check_integer(name, vector)
    check_shape("split_sizes", sizes, "chunks")
    check_shape("sorted_index", order, len(sizes))
    if sizes.is_cpu and order.is_cpu:
        _check_chunks(x, sizes, order)
    else:
        sizes, order = (vector.to(x.device, non_blocking=True) for vector in (sizes, order))
    sources, valid = _sources_of_chunks(sizes.int(), order, len(x))
    sources = sources.to(x.device, non_blocking=True)[:, None]
    rows = unpermute(x, sources, None)
    if defers(valid):
        rows.detach()[:1].masked_fill_(flag_invalid(valid, _BAD_CHUNKS), math.nan)
    elif not (valid.is_meta or valid):
        _check_chunks(x, sizes, order)
    return rows, None if probs is None else unpermute(probs[:, None], sources, None).squeeze(1)


def _check_chunks(x: Tensor, sizes: Tensor, order: Tensor) -> None:
    as_rows(x, "split_sizes", read_splits("split_sizes", sizes, len(sizes)))
    if sorted(order.tolist()) != list(range(len(order))):
        raise ValueError(f"sorted_index must name each chunk once, but is {order.tolist()}")


def _places_of_mask(mask: Tensor) -> Tensor:
    counts = mask.sum(0, dtype=torch.int32)
    starts = counts.cumsum(0, dtype=torch.int32) - counts
    return torch.where(mask, mask.cumsum(0, dtype=torch.int32) + (starts - 1), NOWHERE)


def _places_of_indices(experts: Tensor) -> Tensor:
    order = experts.flatten().float().argsort(stable=True)  # An NPU is slow to sort integers.
    rows = torch.arange(len(order), dtype=torch.int32, device=order.device)
    return torch.empty_like(rows).scatter_(0, order, rows).view(experts.shape)


def _without_padding(y: Tensor, places: Tensor, pad_offsets: Tensor) -> Tensor:
    check_integer("pad_offsets", pad_offsets)
    check_shape("pad_offsets", pad_offsets, places.shape[1])
    sizes, offsets = torch.stack([(places != NOWHERE).sum(0), pad_offsets.long()]).tolist()
    gains = [end - start for start, end in pairwise([*offsets, len(y) - sum(sizes)])]
    if offsets[0] or min(gains) < 0:
        raise ValueError(
            f"pad_offsets, {offsets}, do not fit the {len(y)} rows of inp, of which the experts "
            f"have {sizes}"
        )
    return resize_groups(y, [size + gain for size, gain in zip(sizes, gains, strict=True)], sizes)


def _sources_of_chunks(sizes: Tensor, order: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Return where each sorted row comes from, and whether the arguments are valid.

    If they are not, every row stays where it is, so no index strays.
    """
    chunks = torch.arange(len(order), device=order.device)
    valid = (sizes.sum() == rows) & ((sizes >= 0) & (order.float().sort()[0] == chunks)).all()
    sizes, order = torch.where(valid, sizes, 0), torch.where(valid, order, chunks)
    new_sizes = sizes.index_select(0, order)
    starts, new_starts = (each.cumsum(0, dtype=torch.int32) - each for each in (sizes, new_sizes))
    shifts = starts.index_select(0, order) - new_starts
    # A row's source is one past that of the row before, but jumps where a chunk begins.
    jumps = shifts.diff(prepend=shifts.new_zeros(1))
    steps = sizes.new_ones(rows + 1).index_add_(0, new_starts, jumps)
    return steps[:rows].cumsum(0, dtype=torch.int32) - 1, valid
