"""Turns the sparse modes of Ascend's fused attention into our op's windows and masks."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import check_shape, check_tensor
from compat._ops.attention.dot_product import NO_WINDOW

(
    _DEFAULT_MASK,
    _WHOLE_MASK,
    _TOP_LEFT,
    _BOTTOM_RIGHT,
    _BAND,
    _PREFIX,
    _COMPRESSED_PREFIX,
    _LAST_IS_A_BAND,
    _FIRST_IS_A_BAND,
) = _MODES = range(9)
_TRIANGLE, _TRIANGLE_AND_PREFIX = (2048, 2048), (3072, 2048)

# Each sequence's numbers of queries and of keys. A batch has the same for all.
Lengths = Sequence[tuple[int, int]]


class Sparsity(NamedTuple):
    """The arguments of `npu_fusion_attention` that say what a query sees."""

    atten_mask: Tensor | None
    sparse_mode: int
    pre_tockens: int
    next_tockens: int
    prefix: Sequence[int] | None
    inner_precise: int


class Sight(NamedTuple):
    """The same, in the terms of `attention`.

    `averages` tells whether a query whose keys are all hidden gets their values' mean, and not 0.
    """

    window: tuple[int, int] = NO_WINDOW
    bottom_right: bool = True
    mask: Tensor | None = None
    averages: bool = False


def sight_of(given: Sparsity, lengths: Lengths, is_packed: bool) -> Sight:
    """Return what the queries see. Without a mask that is every key, whatever the mode."""
    mask, mode, before, after = given[:4]
    check_choice("sparse_mode", mode, _MODES)
    if mask is None:
        return Sight()
    check_tensor("atten_mask", mask)
    if mask.dtype not in (torch.bool, torch.uint8):
        raise TypeError(f"atten_mask must have dtype bool or uint8, not {mask.dtype}")
    if mode in (_DEFAULT_MASK, _WHOLE_MASK, _PREFIX):
        return _of_a_whole_mask(mask, given, lengths, is_packed)

    # The mask only stands for a pattern, whose size the kernel relies on.
    shape = _TRIANGLE_AND_PREFIX if mode == _COMPRESSED_PREFIX else _TRIANGLE
    check_shape(f"atten_mask in sparse_mode {mode}", mask, *shape)
    if mode in (_TOP_LEFT, _BOTTOM_RIGHT):
        return Sight((-1, 0), bottom_right=mode == _BOTTOM_RIGHT)
    if mode == _BAND and min(before, after) >= 0:
        return Sight((_side(before), _side(after)))
    if mode in (_LAST_IS_A_BAND, _FIRST_IS_A_BAND) and not is_packed:
        raise ValueError(f"sparse_mode {mode} needs the layout TND")
    return Sight(mask=_written_out(given, lengths, mask.device))


def _side(keys: int) -> int:
    return -1 if keys >= MAX_COUNT else keys


def _of_a_whole_mask(mask: Tensor, given: Sparsity, lengths: Lengths, is_packed: bool) -> Sight:
    if mask.dim() not in ((2,) if is_packed else (2, 4)):
        axes = "2 axes" if is_packed else "2 or 4 axes"
        raise ValueError(f"atten_mask must have {axes}, but is {list(mask.shape)}")
    # The kernel zeroes hidden rows if it is asked to, or if the band tells it that there are some.
    foresees = given.sparse_mode == _DEFAULT_MASK and any(
        given.next_tockens < 0 or given.pre_tockens < queries - keys
        for queries, keys in lengths[:1]
    )
    averages = not (is_packed or foresees or given.inner_precise == 2)
    return Sight(mask=mask.logical_not(), averages=averages)


def _written_out(given: Sparsity, lengths: Lengths, device: torch.device) -> Tensor:
    """Return `[sequences, 1, queries, keys]`, for a pattern that no one window describes."""
    mode, count = given.sparse_mode, len(lengths)
    prefix = list(given.prefix or ()) if mode == _COMPRESSED_PREFIX else [0] * count
    if len(prefix) != count:
        raise ValueError(f"prefix must have a length for each of {count} sequences, not {prefix}")
    banded = {_BAND: range(count), _LAST_IS_A_BAND: [count - 1], _FIRST_IS_A_BAND: [0]}
    bounds = []
    for sequence, (queries, keys) in enumerate(lengths):
        shift = keys - queries
        if sequence in banded.get(mode, ()):
            reach = shift - given.pre_tockens, shift + given.next_tockens
        else:
            reach = -queries, 0 if mode == _FIRST_IS_A_BAND else shift
        bounds.append([*reach, prefix[sequence]])
    bounds = bounds[:1] if all(each == bounds[0] for each in bounds) else bounds
    first, last, open_keys = torch.tensor(bounds, device=device).T[..., None, None, None]
    query, key = (torch.arange(max(sizes), device=device) for sizes in zip(*lengths, strict=True))
    in_band: Tensor = (key >= query[:, None] + first) & (key <= query[:, None] + last)
    return in_band.logical_or(key < open_keys)
