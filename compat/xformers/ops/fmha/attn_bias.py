"""The masks of `memory_efficient_attention`, which runs them from their lengths and windows.

A block-diagonal mask puts its lengths on `compat.device()` by default, and works on any device.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from compat._base.named_tuples import replaced
from compat._ops._checks.settings import whole_number
from compat._ops.attention.patterns import Pattern, dense_bias
from compat.xformers.ops.fmha._lengths import Device, Lengths, SpacedLengths, moved

__all__ = [
    "AttentionBias",
    "BlockDiagonalCausalFromBottomRightMask",
    "BlockDiagonalCausalLocalAttentionFromBottomRightMask",
    "BlockDiagonalCausalLocalAttentionMask",
    "BlockDiagonalCausalLocalAttentionPaddedKeysMask",
    "BlockDiagonalCausalMask",
    "BlockDiagonalCausalWithOffsetGappyKeysMask",
    "BlockDiagonalCausalWithOffsetPaddedKeysMask",
    "BlockDiagonalGappyKeysMask",
    "BlockDiagonalLocalAttentionPaddedKeysMask",
    "BlockDiagonalMask",
    "BlockDiagonalPaddedKeysMask",
    "LocalAttentionFromBottomRightMask",
    "LowerTriangularFromBottomRightLocalAttentionMask",
    "LowerTriangularFromBottomRightMask",
    "LowerTriangularMask",
    "LowerTriangularMaskWithTensorBias",
    "PagedBlockDiagonalCausalWithOffsetGappyKeysMask",
    "PagedBlockDiagonalCausalWithOffsetPaddedKeysMask",
    "PagedBlockDiagonalGappyKeysMask",
    "PagedBlockDiagonalPaddedKeysMask",
]

_Mask = TypeVar("_Mask", bound="AttentionBias")
_CAUSAL = (-1, 0)


class AttentionBias:
    """The base of the masks."""

    def materialize(
        self,
        shape: Sequence[int],
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> Tensor:
        """Return the mask as a bias `[..., queries, keys]`: minus infinity for an unseen key."""
        return dense_bias(self._pattern(), shape, dtype, device)

    def _pattern(self) -> Pattern:
        raise NotImplementedError(f"{type(self).__name__} does not say which keys a query sees")


class _Movable(AttentionBias):
    def to(self: _Mask, device: Device) -> _Mask:
        """Return a copy whose tensors are on `device`."""
        return moved(self, device)


def _causal_window(size: int) -> tuple[int, int]:
    return whole_number("window_size", size) - 1, 0


def _two_sided_window(left: int, right: int) -> tuple[int, int]:
    return whole_number("window_left", left, least=0), whole_number("window_right", right, least=0)


class LowerTriangularMask(AttentionBias):
    """A causal mask from the top left: query `i` sees the keys up to `i`."""

    def __init__(self, device: Device = None) -> None:
        pass

    def to(self, device: Device) -> "LowerTriangularMask":
        """Return this mask, which has no tensors."""
        return self

    def add_bias(self, bias: Tensor) -> "LowerTriangularMaskWithTensorBias":
        """Return this mask with a bias `[batch, heads, queries, keys]`."""
        return LowerTriangularMaskWithTensorBias(bias)

    def _pattern(self) -> Pattern:
        return Pattern(_CAUSAL, bottom_right=False)


class LowerTriangularMaskWithTensorBias(LowerTriangularMask):
    """A causal mask from the top left, and a bias `[batch, heads, queries, keys]`."""

    def __init__(self, bias: Tensor) -> None:
        self._bias = bias

    def to(self, device: Device) -> "LowerTriangularMaskWithTensorBias":
        """Return a copy whose bias is on `device`."""
        return LowerTriangularMaskWithTensorBias(self._bias.to(device))

    def _pattern(self) -> Pattern:
        return Pattern(_CAUSAL, bottom_right=False, bias=self._bias)


class LowerTriangularFromBottomRightMask(AttentionBias):
    """A causal mask in which the last query has the place of the last key."""

    def to(self: _Mask, device: Device) -> _Mask:
        """Return this mask, which has no tensors."""
        return self

    def make_local_attention(
        self, window_size: int
    ) -> "LowerTriangularFromBottomRightLocalAttentionMask":
        """Return this mask, with only the last `window_size` keys that each query sees."""
        return LowerTriangularFromBottomRightLocalAttentionMask(window_size)

    def _pattern(self) -> Pattern:
        return Pattern(_CAUSAL)


@dataclass
class LowerTriangularFromBottomRightLocalAttentionMask(LowerTriangularFromBottomRightMask):
    """A causal mask from the bottom right, in which a query sees at most `_window_size` keys."""

    _window_size: int

    def _pattern(self) -> Pattern:
        return Pattern(_causal_window(self._window_size))


@dataclass
class LocalAttentionFromBottomRightMask(_Movable):
    """A query sees so many keys before and after its place. The last has the last key's place."""

    window_left: int
    window_right: int

    def _pattern(self) -> Pattern:
        return Pattern(_two_sided_window(self.window_left, self.window_right))


def _queries(q_seqlen: Sequence[int], kv_seqlen: Sequence[int], device: Device) -> Lengths:
    if len(q_seqlen) != len(kv_seqlen):
        raise ValueError(
            f"q_seqlen has {len(q_seqlen)} lengths, but kv_seqlen has {len(kv_seqlen)}"
        )
    return Lengths.from_seqlens(q_seqlen, device=device)


def _lengths_in(batches: Sequence[Tensor]) -> list[int]:
    return [batch.shape[1] for batch in batches for _ in range(len(batch))]


def _end_to_end(batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([batch.flatten(0, 1) for batch in batches])[None]


@dataclass
class BlockDiagonalMask(_Movable):
    """Sequences lie end to end in a batch of 1, and a query sees the keys of its own."""

    q_seqinfo: Lengths
    k_seqinfo: Lengths
    _batch_sizes: Sequence[int] | None = None

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqlen: Sequence[int] | None = None,
        *,
        device: Device = None,
    ) -> "BlockDiagonalMask":
        """Return the mask of sequences with so many queries, and so many keys if those differ."""
        kv_seqlen = q_seqlen if kv_seqlen is None else kv_seqlen
        queries = _queries(q_seqlen, kv_seqlen, device)
        if list(kv_seqlen) == list(q_seqlen):
            return cls(queries, queries)
        return cls(queries, Lengths.from_seqlens(kv_seqlen, device=device))

    @classmethod
    def from_tensor_list(cls, tensors: Sequence[Tensor]) -> tuple["BlockDiagonalMask", Tensor]:
        """Return the mask of batches `[batch, tokens, ...]`, and their tokens as a batch of 1."""
        mask = cls.from_seqlens(_lengths_in(tensors), device=tensors[0].device)
        mask._batch_sizes = [len(batch) for batch in tensors]
        return mask, _end_to_end(tensors)

    @classmethod
    def from_tensor_lists_qkv(
        cls,
        tensors_q: Sequence[Tensor],
        tensors_k: Sequence[Tensor],
        tensors_v: Sequence[Tensor] | None = None,
    ) -> tuple["BlockDiagonalMask", Tensor, Tensor, Tensor | None]:
        """Do what `from_tensor_list` does, for batches of queries, of keys and of values."""
        sizes, key_lengths = [len(batch) for batch in tensors_q], _lengths_in(tensors_k)
        if sizes != [len(batch) for batch in tensors_k]:
            raise ValueError("tensors_q and tensors_k must be batches of the same sizes")
        if tensors_v is not None and _lengths_in(tensors_v) != key_lengths:
            raise ValueError("tensors_k and tensors_v must be sequences of the same lengths")
        mask = cls.from_seqlens(_lengths_in(tensors_q), key_lengths, device=tensors_q[0].device)
        mask._batch_sizes = sizes
        values = None if tensors_v is None else _end_to_end(tensors_v)
        return mask, _end_to_end(tensors_q), _end_to_end(tensors_k), values

    def split_queries(self, tensor: Tensor) -> list[Tensor]:
        """Cut `[1, queries, ...]` into its sequences, or the batches that made this mask."""
        return self.q_seqinfo.split(tensor, self._batch_sizes)

    def split_kv(self, tensor: Tensor) -> list[Tensor]:
        """Cut `[1, keys, ...]` into its sequences, or the batches that made this mask."""
        return self.k_seqinfo.split(tensor, self._batch_sizes)

    def split(self, tensor: Tensor) -> list[Tensor]:
        """Run `split_queries`, for a mask whose queries and keys have the same lengths."""
        if self.q_seqinfo.seqstart_py != self.k_seqinfo.seqstart_py:
            raise ValueError("the queries and keys differ in length; use split_queries or split_kv")
        return self.split_queries(tensor)

    def make_causal(self) -> "BlockDiagonalCausalMask":
        """Return this mask, made causal from each block's top left."""
        return BlockDiagonalCausalMask(*self._blocks())

    def make_causal_from_bottomright(self) -> "BlockDiagonalCausalFromBottomRightMask":
        """Return this mask, made causal from each block's bottom right."""
        return BlockDiagonalCausalFromBottomRightMask(*self._blocks())

    def make_local_attention(self, window_size: int) -> "BlockDiagonalCausalLocalAttentionMask":
        """Return `make_causal()`, with only the last `window_size` keys that each query sees."""
        return BlockDiagonalCausalLocalAttentionMask(*self._blocks(), window_size)

    def make_local_attention_from_bottomright(
        self, window_size: int
    ) -> "BlockDiagonalCausalLocalAttentionFromBottomRightMask":
        """Do what `make_local_attention` does, from each block's bottom right."""
        return BlockDiagonalCausalLocalAttentionFromBottomRightMask(*self._blocks(), window_size)

    def _blocks(self) -> tuple[Lengths, Lengths, Sequence[int] | None]:
        return self.q_seqinfo, self.k_seqinfo, self._batch_sizes

    def _pattern(self) -> Pattern:
        return Pattern(query_starts=self.q_seqinfo.seqstart, key_starts=self.k_seqinfo.seqstart)


class BlockDiagonalCausalMask(BlockDiagonalMask):
    """A block-diagonal mask that is causal from each block's top left."""

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_CAUSAL, bottom_right=False)


class BlockDiagonalCausalFromBottomRightMask(BlockDiagonalMask):
    """A block-diagonal mask that is causal from each block's bottom right."""

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_CAUSAL)


@dataclass
class BlockDiagonalCausalLocalAttentionMask(BlockDiagonalCausalMask):
    """A `BlockDiagonalCausalMask` in which a query sees at most `_window_size` keys."""

    _window_size: int = 0

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_causal_window(self._window_size))


@dataclass
class BlockDiagonalCausalLocalAttentionFromBottomRightMask(BlockDiagonalCausalFromBottomRightMask):
    """A `BlockDiagonalCausalFromBottomRightMask` whose queries see at most `_window_size` keys."""

    _window_size: int = 0

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_causal_window(self._window_size))


@dataclass
class _SpacedKeys(_Movable):
    q_seqinfo: Lengths
    k_seqinfo: SpacedLengths

    def _pattern(self) -> Pattern:
        keys = self.k_seqinfo
        return Pattern(
            query_starts=self.q_seqinfo.seqstart, key_starts=keys.seqstart, key_lengths=keys.seqlen
        )


def _padded(
    q_seqlen: Sequence[int], padding: int, kv_seqlen: Sequence[int], device: Device = None
) -> tuple[Lengths, SpacedLengths]:
    keys = SpacedLengths.from_seqlens_padded(kv_seqlen, padding, device=device)
    return _queries(q_seqlen, kv_seqlen, device), keys


class BlockDiagonalPaddedKeysMask(_SpacedKeys):
    """A block-diagonal mask over a cache, in which every sequence has room for as many keys."""

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_padding: int,
        kv_seqlen: Sequence[int],
        causal_diagonal: Any = None,
        *,
        device: Device = None,
    ) -> "BlockDiagonalPaddedKeysMask":
        """Return the mask of sequences that use the first `kv_seqlen` of their `kv_padding` keys.

        `causal_diagonal` has no effect, here or in the original.
        """
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen, device))

    def make_paged(
        self,
        block_tables: Tensor,
        page_size: int,
        paged_type: type["PagedBlockDiagonalPaddedKeysMask"],
    ) -> "PagedBlockDiagonalPaddedKeysMask":
        """Return a `paged_type` with these lengths, whose keys lie in pages."""
        return paged_type(self.q_seqinfo, self.k_seqinfo, block_tables, page_size)

    def make_local_attention(
        self, window_left: int, window_right: int
    ) -> "BlockDiagonalLocalAttentionPaddedKeysMask":
        """Return this mask, with only so many keys before and after each query's place."""
        lengths = self.q_seqinfo, self.k_seqinfo
        return BlockDiagonalLocalAttentionPaddedKeysMask(*lengths, window_left, window_right)


@dataclass
class BlockDiagonalCausalWithOffsetPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    """A `BlockDiagonalPaddedKeysMask` that is causal from each block's bottom right."""

    causal_diagonal: Any = None

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_CAUSAL)


@dataclass
class BlockDiagonalLocalAttentionPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    """A `BlockDiagonalPaddedKeysMask` with a window, from each block's bottom right."""

    window_left: int
    window_right: int

    @classmethod
    def from_seqlens_local(
        cls,
        q_seqlen: Sequence[int],
        kv_padding: int,
        kv_seqlen: Sequence[int],
        window_left: int,
        window_right: int,
    ) -> "BlockDiagonalLocalAttentionPaddedKeysMask":
        """Do what `from_seqlens` does, with this window."""
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen), window_left, window_right)

    def _pattern(self) -> Pattern:
        window = _two_sided_window(self.window_left, self.window_right)
        return replaced(super()._pattern(), window=window)


@dataclass
class BlockDiagonalCausalLocalAttentionPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    """A causal `BlockDiagonalPaddedKeysMask` in which a query sees at most `_window_size` keys."""

    _window_size: int

    @classmethod
    def from_seqlens_local(
        cls, q_seqlen: Sequence[int], kv_padding: int, kv_seqlen: Sequence[int], window_size: int
    ) -> "BlockDiagonalCausalLocalAttentionPaddedKeysMask":
        """Do what `from_seqlens` does, with this window."""
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen), window_size)

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_causal_window(self._window_size))


class BlockDiagonalGappyKeysMask(_SpacedKeys):
    """A block-diagonal mask whose sequences' keys may start anywhere, and may overlap."""

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqstarts: Sequence[int],
        kv_seqlen: Sequence[int],
        *,
        device: Device = None,
    ) -> "BlockDiagonalGappyKeysMask":
        """Return the mask of sequences whose keys have these starts and lengths.

        `kv_seqstarts` ends with the number of all keys.
        """
        keys = SpacedLengths.from_starts(kv_seqstarts, kv_seqlen, device)
        return cls(_queries(q_seqlen, kv_seqlen, device), keys)

    def make_paged(
        self,
        block_tables: Tensor,
        page_size: int,
        notional_padding: int,
        paged_type: type["PagedBlockDiagonalGappyKeysMask"],
    ) -> "PagedBlockDiagonalGappyKeysMask":
        """Return a `paged_type`, in which each `notional_padding` keys are one row of pages."""
        starts, lengths = self.k_seqinfo.seqstart_py[:-1], self.k_seqinfo.seqlen_py
        in_rows = [start - row * notional_padding for row, start in enumerate(starts)]
        keys = _within_rows(in_rows, lengths, self.k_seqinfo.seqlen.device)
        return paged_type(self.q_seqinfo, keys, block_tables, page_size)


class BlockDiagonalCausalWithOffsetGappyKeysMask(BlockDiagonalGappyKeysMask):
    """A `BlockDiagonalGappyKeysMask` that is causal from each block's bottom right."""

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_CAUSAL)


@dataclass
class _PagedKeys(_SpacedKeys):
    block_tables: Tensor
    page_size: int

    def _pattern(self) -> Pattern:
        size = whole_number("page_size", self.page_size)
        return replaced(super()._pattern(), pages=self.block_tables, page_size=size)


class PagedBlockDiagonalPaddedKeysMask(_PagedKeys):
    """A block-diagonal mask over a paged cache. `block_tables` has each sequence's pages."""

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqlen: Sequence[int],
        block_tables: Tensor,
        page_size: int,
        *,
        device: Device = None,
    ) -> "PagedBlockDiagonalPaddedKeysMask":
        """Return the mask of sequences that use the first `kv_seqlen` keys of their pages."""
        room = block_tables.shape[1] * page_size
        return cls(*_padded(q_seqlen, room, kv_seqlen, device), block_tables, page_size)

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), key_starts=None)


class PagedBlockDiagonalCausalWithOffsetPaddedKeysMask(PagedBlockDiagonalPaddedKeysMask):
    """A `PagedBlockDiagonalPaddedKeysMask` that is causal from each block's bottom right."""

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_CAUSAL)


def _within_rows(starts: Sequence[int], lengths: Sequence[int], device: Device) -> SpacedLengths:
    """Return sequences in rows of pages. As in the original, `seqlen` then holds their ends."""
    keys = SpacedLengths.from_starts([*starts[: len(lengths)], -1], lengths, device)
    ends = [end for _, end in keys.intervals()]
    return replace(keys, seqlen=keys.seqlen + keys.seqstart[:-1], seqlen_py=ends)


class PagedBlockDiagonalGappyKeysMask(_PagedKeys):
    """A block-diagonal mask over a paged cache, whose sequences start anywhere in their pages."""

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqstarts: Sequence[int],
        kv_seqlen: Sequence[int],
        block_tables: Tensor,
        page_size: int,
        *,
        device: Device = None,
    ) -> "PagedBlockDiagonalGappyKeysMask":
        """Return the mask of sequences whose keys have these starts and lengths in their pages."""
        keys = _within_rows(kv_seqstarts, kv_seqlen, device)
        return cls(_queries(q_seqlen, kv_seqlen, device), keys, block_tables, page_size)


class PagedBlockDiagonalCausalWithOffsetGappyKeysMask(PagedBlockDiagonalGappyKeysMask):
    """A `PagedBlockDiagonalGappyKeysMask` that is causal from each block's bottom right."""

    def _pattern(self) -> Pattern:
        return replaced(super()._pattern(), window=_CAUSAL)
