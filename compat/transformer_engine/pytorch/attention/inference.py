"""The cache of keys and values that lets a model generate a few tokens at a time."""

import logging
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import check_same_device
from compat._ops.attention import cache_steps
from compat._ops.attention import sequence_tables as tables
from compat._ops.attention.cache import Cache
from compat.dispatch import device
from compat.transformer_engine.pytorch.attention._settings import TOKEN_AXES, batch_first, given_or

__all__ = ["InferenceParams", "KVCacheManager", "NonPagedKVCacheManager", "PagedKVCacheManager"]

_Lengths = OrderedDict[Any, int]


class KVCacheManager:
    """The base of the classes that store the cache for `InferenceParams`. It stores nothing.

    Attributes:
        cache: Each layer's keys and values, by its number.
        sequences: The length of each sequence in the cache by its id, in the batch's order.
    """

    def __init__(self) -> None:
        self.cache: dict[int, Any] = {}
        self.sequences: _Lengths = OrderedDict()

    def reset(self) -> None:
        """Forget every sequence, and keep the memory."""
        self.sequences = OrderedDict()

    def allocate_memory(self, layer_number: int) -> None:
        """Make the cache of the layer with this number."""
        self.cache[layer_number] = None, None

    def pre_step(self, step_dict: Mapping[Any, int]) -> _Lengths:
        """Return each sequence's length after a step that adds `step_dict[id]` tokens to it."""
        return self.sequences

    def step(
        self,
        layer_number: int,
        new_k: Tensor,
        new_v: Tensor,
        cu_new_seqlens: Tensor,
        cu_cached_seqlens: Tensor,
        qkv_format: str,
    ) -> Any:
        """Store a step's keys and values, and return the layer's cache of each.

        Args:
            layer_number: The layer's number.
            new_k: The new keys, with any padding after them.
            new_v: The new values.
            cu_new_seqlens: The running totals of the new tokens, `[max_batch_size + 1]`.
            cu_cached_seqlens: Those of all tokens, the new ones included.
            qkv_format: The format of the new tokens: `"sbhd"`, `"bshd"` or `"thd"`.
        """
        return self.cache[layer_number]


class _StoringManager(KVCacheManager):
    """What the paged and the unpaged cache share."""

    def __init__(
        self,
        max_batch_size: int,
        max_seqlen: int,
        num_heads: int,
        head_dim_k: int,
        dtype: torch.dtype,
        head_dim_v: int | None,
    ) -> None:
        super().__init__()
        self.max_batch_size, self.max_seqlen = max_batch_size, max_seqlen
        self.num_heads, self.dtype = num_heads, dtype
        self.head_dim_k, self.head_dim_v = head_dim_k, given_or(head_dim_v, head_dim_k)

    def _allocate(self, layer_number: int, rows: int, places: int) -> None:
        self.cache[layer_number] = tuple(
            _zeros(rows, places, self.num_heads, depth, dtype=self.dtype)
            for depth in (self.head_dim_k, self.head_dim_v)
        )

    def _lengths_after(self, step_dict: Mapping[Any, int]) -> _Lengths:
        """Return the lengths that a step would leave, or raise if the cache cannot hold them."""
        if len(step_dict) > self.max_batch_size:
            raise ValueError(
                f"step_dict has {len(step_dict)} sequences, but max_batch_size is "
                f"{self.max_batch_size}"
            )
        lengths: _Lengths = OrderedDict()
        for sequence, count in step_dict.items():
            added = whole_number(f"step_dict[{sequence!r}]", count, least=0)
            lengths[sequence] = self.sequences.get(sequence, 0) + added
            # A loop that fills the cache may end by announcing a token that it never runs.
            if (added, lengths[sequence]) != (1, self.max_seqlen + 1):
                _check_room(sequence, lengths[sequence], self.max_seqlen)
        return lengths

    def _store(
        self,
        layer_number: int,
        news: tuple[Tensor, Tensor],
        bounds: tuple[Tensor, Tensor],
        qkv_format: str,
        page_table: Tensor | None,
    ) -> None:
        keys, values = self.cache[layer_number]
        k, v = (new.transpose(0, 1) if qkv_format == "sbhd" else new for new in news)
        cache = Cache(keys, values, range(self.max_batch_size), page_table)
        cache_steps.append(cache, k, v, *bounds)


class NonPagedKVCacheManager(_StoringManager):
    """A cache with one row for each sequence, `[max_batch_size, max_seqlen, num_heads, depth]`.

    The rows follow the order of the latest batch. Its methods are those of `KVCacheManager`, and
    its arguments those of `InferenceParams`.
    """

    def __init__(
        self,
        max_batch_size: int,
        max_seqlen: int,
        num_heads: int,
        head_dim_k: int,
        dtype: torch.dtype,
        head_dim_v: int | None = None,
    ) -> None:
        super().__init__(max_batch_size, max_seqlen, num_heads, head_dim_k, dtype, head_dim_v)

    def allocate_memory(self, layer_number: int) -> None:
        """Make the cache of the layer with this number, on `compat.device()`."""
        self._allocate(layer_number, self.max_batch_size, self.max_seqlen)

    def pre_step(self, step_dict: Mapping[Any, int]) -> _Lengths:
        """Move the sequences that go on to their rows in the step, and return the new lengths."""
        lengths = self._lengths_after(step_dict)
        old_rows = {sequence: row for row, sequence in enumerate(self.sequences)}
        moves = {
            row: old_rows[sequence]
            for row, sequence in enumerate(lengths)
            if old_rows.get(sequence, row) != row
        }
        caches = [cache for pair in self.cache.values() for cache in pair]
        cache_steps.move_rows(caches, moves, max(self.sequences.values(), default=0))
        self.sequences = lengths
        return lengths

    def step(
        self,
        layer_number: int,
        new_k: Tensor,
        new_v: Tensor,
        cu_new_seqlens: Tensor,
        cu_cached_seqlens: Tensor,
        qkv_format: str,
    ) -> Any:
        """Store a step's keys and values, and return the batch's rows of each cache."""
        bounds = cu_new_seqlens, cu_cached_seqlens
        self._store(layer_number, (new_k, new_v), bounds, qkv_format, None)
        batch = self.max_batch_size if qkv_format == "thd" else new_k.shape[qkv_format.index("b")]
        return tuple(cache[:batch] for cache in self.cache[layer_number])


class PagedKVCacheManager(_StoringManager):
    """A cache of pages, `[total_num_pages, page_size, num_heads, depth]`, given out as needed.

    Its arguments are those of `InferenceParams`.

    Attributes:
        page_table: The pages of each sequence of the batch, `[max_batch_size, max_pages_per_seq]`.
    """

    def __init__(
        self,
        total_num_pages: int,
        page_size: int,
        num_heads: int,
        head_dim_k: int,
        dtype: torch.dtype,
        max_batch_size: int,
        max_seqlen: int,
        head_dim_v: int | None = None,
    ) -> None:
        super().__init__(max_batch_size, max_seqlen, num_heads, head_dim_k, dtype, head_dim_v)
        self.total_num_pages, self.page_size = total_num_pages, page_size
        self.max_pages_per_seq = self._pages_for(max_seqlen)
        self.page_table = _zeros(max_batch_size, self.max_pages_per_seq)
        self.reset()

    def reset(self) -> None:
        """Forget every sequence and free every page."""
        super().reset()
        self._free_pages = list(reversed(range(self.total_num_pages)))
        self._pages: defaultdict[Any, list[int]] = defaultdict(list)
        self.page_table.zero_()

    def allocate_memory(self, layer_number: int) -> None:
        """Make the cache of the layer with this number, on `compat.device()`."""
        self._allocate(layer_number, self.total_num_pages, self.page_size)

    def print_cache(self) -> None:
        """Log each sequence's length and pages, at the level `DEBUG`."""
        logger = logging.getLogger("PagedKVCacheManager")
        logger.debug("%s of %s pages are free", len(self._free_pages), self.total_num_pages)
        for sequence, length in self.sequences.items():
            logger.debug("%r has %s tokens in %s", sequence, length, self.get_page_list(sequence))

    def get_sequence_count(self) -> int:
        """Return the number of sequences in the cache."""
        return len(self.sequences)

    def get_sequence_lengths(self) -> list[int]:
        """Return the sequences' lengths, in the batch's order."""
        return list(self.sequences.values())

    def has_free_page(self) -> bool:
        """Return whether any page belongs to no sequence."""
        return bool(self._free_pages)

    def get_page_count(self, seq: Any) -> int:
        """Return how many pages the sequence with this id has."""
        return len(self._pages.get(seq, ()))

    def get_page_list(self, seq: Any) -> list[int]:
        """Return the pages of the sequence with this id, in order."""
        return list(self._pages.get(seq, ()))

    def get_page_table(self, sequences: list[Any]) -> Tensor:
        """Write the pages of the sequences with these ids into `page_table`, and return it."""
        rows = [self.get_page_list(sequence) for sequence in sequences]
        rows += [[]] * (self.max_batch_size - len(rows))
        _write(self.page_table, [row + [0] * (self.max_pages_per_seq - len(row)) for row in rows])
        return self.page_table

    def allocate_page(self, seq: Any) -> None:
        """Give one more page to the sequence with this id, or raise `RuntimeError`."""
        if not self._free_pages:
            raise RuntimeError(f"all {self.total_num_pages:,} of total_num_pages are in use")
        self._pages[seq].append(self._free_pages.pop())

    def allocate_sequence(self, seq: Any, context_len: int) -> None:
        """Give the sequence with this id the pages that it lacks for `context_len` tokens."""
        for _ in range(self._pages_for(context_len) - self.get_page_count(seq)):
            self.allocate_page(seq)

    def deallocate_sequence(self, seq: Any) -> None:
        """Free the pages of the sequence with this id."""
        self._free_pages += self._pages.pop(seq, [])

    def pre_step(self, step_dict: Mapping[Any, int]) -> _Lengths:
        """Free finished sequences' pages, give out those needed, and return the new lengths."""
        lengths = self._lengths_after(step_dict)
        needed = sum(map(self._pages_for, lengths.values()))
        if needed > self.total_num_pages:
            raise RuntimeError(
                f"the step needs {needed:,} pages, but total_num_pages is {self.total_num_pages:,}"
            )
        for finished in [sequence for sequence in self.sequences if sequence not in lengths]:
            self.deallocate_sequence(finished)
        for sequence, length in lengths.items():
            self.allocate_sequence(sequence, length)
        self.sequences = lengths
        self.get_page_table(list(lengths))
        return lengths

    def step(
        self,
        layer_number: int,
        new_k: Tensor,
        new_v: Tensor,
        cu_new_seqlens: Tensor,
        cu_cached_seqlens: Tensor,
        qkv_format: str,
    ) -> Any:
        """Store a step's keys and values, and return all pages of each cache."""
        bounds = cu_new_seqlens, cu_cached_seqlens
        self._store(layer_number, (new_k, new_v), bounds, qkv_format, self.page_table)
        return self.cache[layer_number]

    def _pages_for(self, tokens: int) -> int:
        return -(-min(tokens, self.max_seqlen) // self.page_size)


class InferenceParams:
    """The keys and values of the tokens that a model has seen, for each of its layers.

    Call `pre_step` before each pass of the model, and pass this object to each layer as
    `inference_params`, with a mask type that has padding. Each layer needs its own `layer_number`.
    The cache lies on `compat.device()`, and no gradient passes through it.

    Args:
        max_batch_size: The most sequences in one step.
        max_sequence_length: The most tokens in one sequence.
        num_heads_kv: The heads of the keys and values on this rank. It is required.
        head_dim_k: The depth of a key. It is required.
        dtype: The dtype of the keys and values. It is required.
        head_dim_v: The depth of a value, by default a key's.
        is_paged: Whether sequences take pages from a pool as they grow.
        total_num_pages: The pages in that pool, which a paged cache requires.
        page_size: The tokens in a page, which a paged cache requires.
        max_ctx_len: Accepted and ignored.
        qkv_format: The format of the tokens, which each `step` sets anew.
        custom_cache_manager: A subclass of `KVCacheManager` to store the cache, which is built with
            the keywords of `PagedKVCacheManager` or `NonPagedKVCacheManager`.
    """

    def __init__(
        self,
        max_batch_size: int,
        max_sequence_length: int,
        num_heads_kv: int | None = None,
        head_dim_k: int | None = None,
        dtype: torch.dtype | None = None,
        head_dim_v: int | None = None,
        is_paged: bool = False,
        total_num_pages: int | None = None,
        page_size: int | None = None,
        max_ctx_len: int | None = None,
        qkv_format: str = "bshd",
        custom_cache_manager: type[KVCacheManager] | None = None,
    ) -> None:
        self.max_batch_size = whole_number("max_batch_size", max_batch_size)
        self.max_sequence_length = whole_number("max_sequence_length", max_sequence_length)
        self.num_heads_kv = whole_number("num_heads_kv", num_heads_kv)
        self.head_dim_k = whole_number("head_dim_k", head_dim_k)
        self.head_dim_v = whole_number("head_dim_v", given_or(head_dim_v, head_dim_k))
        check_choice("dtype", dtype, (torch.float16, torch.bfloat16, torch.float32, torch.float64))
        self.dtype, self.is_paged, self.max_ctx_len = dtype, is_paged, max_ctx_len
        self.cache_qkv_format = "bshd"
        self._set_format(qkv_format)
        sizes = {
            "max_batch_size": self.max_batch_size,
            "max_seqlen": self.max_sequence_length,
            "num_heads": self.num_heads_kv,
            "head_dim_k": self.head_dim_k,
            "head_dim_v": self.head_dim_v,
        }
        if is_paged:
            self.page_size = whole_number("page_size", page_size)
            self.total_num_pages = whole_number("total_num_pages", total_num_pages)
            sizes |= {"page_size": self.page_size, "total_num_pages": self.total_num_pages}
        standard = PagedKVCacheManager if is_paged else NonPagedKVCacheManager
        manager: Any = custom_cache_manager or standard
        self.cache_manager = manager(dtype=dtype, **sizes)

        self.sequences: _Lengths = OrderedDict()
        self.sequences_pre_step: _Lengths = OrderedDict()
        self.batch_size = 0
        self.cu_seqlens_q = _zeros(self.max_batch_size + 1)
        self.cu_seqlens_kv = _zeros(self.max_batch_size + 1)
        self.pre_step_seqlens = _zeros(self.max_batch_size)
        self._has_step = False
        self._users: dict[int, int] = {}  # The id of the layer that used each number in this step.

    def __repr__(self) -> str:
        sizes = "total_num_pages page_size" if self.is_paged else "max_batch_size"
        names = f"dtype is_paged {sizes} max_sequence_length num_heads_kv head_dim_k head_dim_v"
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in names.split())
        return f"InferenceParams({settings})"

    def reset(self) -> None:
        """Forget every sequence, and keep the memory."""
        self.cache_manager.reset()
        self.sequences, self._has_step = OrderedDict(), False

    def allocate_memory(self, layer_number: int) -> None:
        """Make the cache of the layer with this number, which its first call would otherwise do."""
        self.cache_manager.allocate_memory(layer_number)

    def pre_step(self, step_dict: Mapping[Any, int]) -> None:
        """Say which sequences the next pass has, and forget all others.

        Args:
            step_dict: The number of new tokens of each sequence by its id, in the batch's order.

        Raises:
            ValueError: If there are too many sequences, or one would grow too long. A full sequence
                may announce one more token, which only a pass of the model refuses.
            RuntimeError: If a paged cache has too few pages. Neither error changes the cache.
        """
        self.sequences = self.cache_manager.pre_step(step_dict)
        self.batch_size, self._users, self._has_step = len(step_dict), {}, True
        new = [int(count) for count in step_dict.values()]
        whole = [int(self.sequences[sequence]) for sequence in step_dict]
        before = [length - count for length, count in zip(whole, new, strict=True)]
        self.sequences_pre_step = OrderedDict(zip(step_dict, before, strict=True))
        absent = [0] * (self.max_batch_size - self.batch_size)
        _write(self.pre_step_seqlens, before + absent)
        _write(self.cu_seqlens_q, [0, *accumulate(new + absent)])
        _write(self.cu_seqlens_kv, [0, *accumulate(whole + absent)])

    def get_seqlens_pre_step(self) -> Tensor:
        """Return the position of each sequence's first new token, as int32 `[max_batch_size]`."""
        return self.pre_step_seqlens

    def convert_paged_to_nonpaged(self, layer_number: int) -> tuple[Tensor, Tensor]:
        """Return copies of a paged layer's keys and values, as `[batch, tokens, heads, depth]`."""
        table, tokens = self.cache_manager.page_table, self.max_sequence_length
        keys, values = (
            cache_steps.leading_tokens(cache, table, self.batch_size, tokens)
            for cache in self.cache_manager.cache[layer_number]
        )
        return keys, values

    def step(
        self, layer_number: int, new_k: Tensor, new_v: Tensor, qkv_format: str
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, int, str]:
        """Store a layer's new keys and values, as `DotProductAttention` does.

        Args:
            layer_number: The layer's number.
            new_k: The new keys, with any padding after them.
            new_v: The new values.
            qkv_format: Their format: `"sbhd"`, `"bshd"` or `"thd"`.

        Returns:
            The cache of keys, that of values, the running totals of the new tokens and of all
                tokens, `max_sequence_length`, and the format, which ends in `_2bshd` unless it is
                `"bshd"`.
        """
        self._set_format(qkv_format)
        news = ("new_k", new_k, self.head_dim_k), ("new_v", new_v, self.head_dim_v)
        for name, new, depth in news:
            name = f"{name}, which inference_params is to store,"
            self._check_step(batch_first(name, new, qkv_format, self.num_heads_kv, depth))
            if new.dtype != self.dtype:
                raise TypeError(f"{name} must have the cache's {self.dtype}, not {new.dtype}")
        if layer_number not in self.cache_manager.cache:
            self.allocate_memory(layer_number)
        bounds = self.cu_seqlens_q, self.cu_seqlens_kv
        keys, values = self.cache_manager.step(layer_number, new_k, new_v, *bounds, qkv_format)
        return keys, values, *bounds, self.max_sequence_length, self.output_qkv_format

    def _claim(self, layer_number: int, layer: object) -> None:
        """Raise if another layer has used this number, whose cache this one would overwrite."""
        if self._users.setdefault(layer_number, id(layer)) != id(layer):
            raise ValueError(
                f"two layers have layer_number {layer_number}, and would share one cache in "
                "inference_params; give each its own"
            )

    def _check_step(self, new: Tensor) -> None:
        """Check that new tokens, with any batch axis first, hold what `pre_step` announced."""
        if not self._has_step:
            raise RuntimeError("call inference_params.pre_step before each pass of the model")
        for sequence, length in self.sequences.items():
            _check_room(sequence, length, self.max_sequence_length)
        check_same_device(new_tokens=new, inference_params=self.cu_seqlens_q)
        if new.dim() == 3:
            tables.fills("step_dict", self.cu_seqlens_q, len(new))
        elif self.batch_size <= len(new) <= self.max_batch_size:
            tables.check_lengths_fit("step_dict", self.cu_seqlens_q, new.shape[1])
        else:
            raise ValueError(
                f"the batch must have from step_dict's {self.batch_size} to max_batch_size's "
                f"{self.max_batch_size} sequences, not {len(new)}"
            )

    def _set_format(self, qkv_format: str) -> None:
        check_choice("qkv_format", qkv_format, TOKEN_AXES)
        self.input_qkv_format = qkv_format
        self.output_qkv_format = "bshd" if qkv_format == "bshd" else f"{qkv_format}_2bshd"


def _check_room(sequence: Any, length: int, room: int) -> None:
    if length > room:
        raise ValueError(
            f"sequence {sequence!r} would reach {length:,} tokens, but max_sequence_length is "
            f"{room:,}"
        )


def _zeros(*shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
    """Return zeros that can be written to both inside and outside `torch.inference_mode`."""
    with torch.inference_mode(False):
        return torch.zeros(shape, dtype=dtype, device=device())


def _write(table: Tensor, numbers: list[Any]) -> None:
    table.copy_(torch.tensor(numbers, dtype=table.dtype, device="cpu"))
