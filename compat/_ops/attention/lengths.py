"""Tables of sequence lengths, as the callers of attention make them and check them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from compat._base.custom_ops import PLAIN_TENSORS
from compat._base.devices import is_capturing
from compat._base.exporting import is_exporting_to_onnx
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_integer, check_same_device, check_shape
from compat.backends._shared.attention.sequences import host_values


def table_of(values: Sequence[int], device: torch.device) -> Tensor:
    """Return these values as an int32 tensor, which the caller must not change.

    Equal values give the same tensor, so that attention reads it back once for all layers.
    """
    if torch.compiler.is_compiling():
        return torch.tensor(values, dtype=torch.int32, device=device)
    return _kept_table(tuple(values), device)


@lru_cache(maxsize=64)
def _kept_table(values: tuple[int, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.int32, device=device)


def starts_of(lengths: Sequence[int], device: torch.device) -> Tensor:
    """Return 0 and the running totals of `lengths`, as `table_of` does."""
    return table_of([0, *accumulate(lengths)], device)


def is_readable(table: Tensor) -> bool:
    """Tell whether the host may read a table now, as it may not while a graph is being made."""
    if torch.compiler.is_compiling() or is_capturing(table.device) or is_exporting_to_onnx():
        return False
    return not table.is_meta and type(table) in PLAIN_TENSORS


def values_of(name: str, table: Tensor, size: int | str, like: Tensor) -> tuple[int, ...]:
    """Return the values of a caller's integer table `[size]`, which lies on `like`'s device."""
    check_integer(name, table)
    check_shape(name, table, size)
    check_same_device(input=like, **{name: table})
    return host_values(table)


def per_sequence(
    name: str, given: int | Tensor | None, default: Sequence[int], like: Tensor
) -> Sequence[int]:
    """Return an integer for each sequence, from a tensor, from one number, or else `default`."""
    if isinstance(given, Tensor):
        return values_of(name, given, len(default), like)
    return default if given is None else [whole_number(name, given, least=0)] * len(default)


def lengths_between(name: str, starts: Sequence[int], rows: int | None = None) -> list[int]:
    """Return the lengths whose running totals are `starts`. They must add up to `rows`, if any."""
    lengths = [end - start for start, end in pairwise(starts)]
    if not starts or starts[0] != 0 or min(lengths, default=0) < 0:
        raise ValueError(f"{name} must start at 0 and hold running totals, not {list(starts[:9])}")
    if rows is not None and starts[-1] != rows:
        raise ValueError(f"{name} adds up to {starts[-1]:,}, but there are {rows:,} tokens")
    return lengths


def checked_starts(
    side: str, starts: Tensor, longest: int | Tensor | None, used: Tensor | None = None
) -> Tensor:
    """Return `cu_seqlens` for attention, once no sequence is known to exceed `max_seqlen`.

    `side` ends both names, and `used` has the lengths if they are shorter than `starts` says. The
    check shares attention's one read of them. So it is left out where nothing may be read, and
    where `longest` would itself have to come from a device.
    """
    name, limit_name = f"cu_seqlens{side}", f"max_seqlen{side}"
    check_integer(name, starts)
    check_shape(name, starts, "sequences + 1")
    if not is_readable(starts):
        return starts
    values = host_values(starts)
    if longest is not None and not (isinstance(longest, Tensor) and not longest.is_cpu):
        if used is None:
            found = _longest_step(values)
        else:
            found = max(values_of(f"seqused{side}", used, len(values) - 1, starts), default=0)
        if found > whole_number(limit_name, longest, least=0):
            raise ValueError(
                f"{limit_name} is {int(longest):,}, but {name} has a sequence of {found:,} tokens"
            )
    # Attention cannot tell whether a tensor of inference mode has changed, and would read it again.
    is_unwatched = starts.is_inference() and not starts.is_cpu
    return table_of(values, starts.device) if is_unwatched else starts


@lru_cache(maxsize=16)
def _longest_step(starts: tuple[int, ...]) -> int:
    return max((end - start for start, end in pairwise(starts)), default=0)


def token_places(
    firsts: Sequence[int], lengths: Sequence[int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return each token's sequence and its place, where a sequence counts up from its first."""
    starts = [0, *accumulate(lengths)]
    shifts = [first - start for first, start in zip(firsts, starts, strict=False)]
    counts = table_of(lengths, device).long()
    sequences = torch.repeat_interleave(counts, output_size=starts[-1])
    return sequences, torch.arange(starts[-1], device=device) + table_of(shifts, device)[sequences]
