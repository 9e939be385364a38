"""Rotary position embedding from a table of angles."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from compat._base.exporting import is_exporting_to_onnx, refuse_onnx, unflattened
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.attention.sequence_tables import packed_positions
from compat._ops.attention.shares import Shares, rows_in
from compat._ops.transformer import rotary
from compat.dispatch import device

__all__ = ["RotaryPositionEmbedding", "apply_fused_qkv_rotary_pos_emb", "apply_rotary_pos_emb"]

_AXES = {
    "sbhd": ("tokens", "batch", "heads", "channels"),
    "bshd": ("batch", "tokens", "heads", "channels"),
    "thd": ("tokens", "heads", "channels"),
}


class RotaryPositionEmbedding(nn.Module):
    """A module that makes the table of angles for `apply_rotary_pos_emb`.

    Pair `i` of the rotated channels turns by `rotary_base ** (-2 * i / width)` radians for each
    position. These rates are the buffer `inv_freq`, which starts on `compat.device()` and stays
    float32 in a model of any dtype.

    Args:
        dim: The channels of one attention head.
        rotary_percent: The share of those to rotate, from 0 to 1, so that `width` is
            `int(dim * rotary_percent)`. A larger share counts as 1.
        seq_len_interpolation_factor: What to divide the positions by. It takes effect only together
            with the next argument.
        pretrained_max_position_embeddings: The length that the model was trained on. Positions are
            divided by `max_seq_len` over this length, where that is more than the factor.
        rotary_base: The base of the rates.
        interleaved: Whether a pair is two neighbouring channels, instead of two that lie half the
            width apart.
    """

    inv_freq: Tensor

    def __init__(
        self,
        dim: int,
        rotary_percent: float = 1.0,
        seq_len_interpolation_factor: float | None = None,
        pretrained_max_position_embeddings: int | None = None,
        rotary_base: float = 10000.0,
        interleaved: bool = False,
    ) -> None:
        super().__init__()
        if not (dim > 0 and rotary_percent >= 0 and rotary_base > 0):
            raise ValueError(
                "dim and rotary_base must be positive, and rotary_percent 0 or more, "
                f"not {dim}, {rotary_base} and {rotary_percent}"
            )
        self.seq_len_interpolation_factor = seq_len_interpolation_factor
        self.pretrained_max_position_embeddings = pretrained_max_position_embeddings
        self.rotary_base = rotary_base
        self.interleaved = interleaved
        self._width = int(dim * min(rotary_percent, 1))
        frequencies = rotary.inverse_frequencies(self._width, rotary_base)
        self.register_buffer("inv_freq", frequencies.to(device()))

    def forward(self, max_seq_len: int, offset: int = 0) -> Tensor:
        """Return the angles of consecutive positions.

        Args:
            max_seq_len: The number of positions.
            offset: The first position.

        Returns:
            Radians, as float32 `[max_seq_len, 1, 1, width]`, with each pair's angle at both of its
                channels. An odd width is rounded up.
        """
        if max_seq_len < 0:
            raise ValueError(f"max_seq_len must not be negative, but is {max_seq_len}")
        factor, trained = self.seq_len_interpolation_factor, self.pretrained_max_position_embeddings
        stretch = 1 if factor is None or trained is None else max(factor, max_seq_len / trained)
        angles = rotary.angle_table(self.inv_freq, max_seq_len, offset, stretch)
        with torch.autocast(angles.device.type, enabled=False):
            return rotary.pair_up(angles, self.interleaved)[:, None, None]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Move `inv_freq` with the module, but keep its float32 values through any cast."""
        kept = self.inv_freq
        if kept.is_meta:
            kept = rotary.inverse_frequencies(self._width, self.rotary_base)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self.inv_freq = kept.to(self.inv_freq.device)
        return self


def apply_rotary_pos_emb(
    t: Tensor,
    freqs: Tensor,
    tensor_format: str = "sbhd",
    start_positions: Tensor | None = None,
    interleaved: bool = False,
    fused: bool = False,
    cu_seqlens: Tensor | None = None,
    cp_size: int = 1,
    cp_rank: int = 0,
) -> Tensor:
    """Rotate pairs of each head's first channels by the angles of their token's position.

    `t` and `freqs` get gradients. `start_positions` and `cu_seqlens` are read on the host, which
    waits for an accelerator.

    Args:
        t: The queries or keys, laid out as `tensor_format` says.
        freqs: The angles in radians, `[positions, 1, 1, width]`, as `RotaryPositionEmbedding` makes
            them. `width` must be even, and channels past it pass through.
        tensor_format: `"sbhd"` for `[tokens, batch, heads, channels]`, `"bshd"` for
            `[batch, tokens, heads, channels]`, or `"thd"` for sequences packed end to end,
            `[tokens, heads, channels]`.
        start_positions: Each sequence's first position, as integers `[sequences]`. `None` means 0.
        interleaved: Whether a pair is two neighbouring channels, instead of two that lie half the
            width apart. It must match how `freqs` was made.
        fused: Accepted and ignored.
        cu_seqlens: For `"thd"`, the bounds of the whole sequences, as integers `[sequences + 1]`
            that rise from 0 to `tokens * cp_size`. Other formats ignore it.
        cp_size: The number of context-parallel ranks. With more than one, each sequence is cut into
            `2 * cp_size` equal chunks.
        cp_rank: This rank, whose `t` holds chunks `cp_rank` and `2 * cp_size - 1 - cp_rank` of each
            sequence.

    Returns:
        A contiguous tensor with the shape and dtype of `t`.

    Raises:
        ValueError: If the shapes do not fit, or a sequence reaches past the end of `freqs`.
    """
    if tensor_format not in _AXES:
        raise ValueError(f"tensor_format must be one of {', '.join(_AXES)}, not {tensor_format!r}")
    if not 0 <= cp_rank < cp_size:
        raise ValueError(f"cp_rank must be from 0 to cp_size - 1, not {cp_rank} of {cp_size}")
    check_shape("t", t, *_AXES[tensor_format])
    check_floats("freqs", freqs, "positions", 1, 1, "width")
    check_same_device(t=t, freqs=freqs)
    tokens = t.shape[_AXES[tensor_format].index("tokens")]
    is_plain = tensor_format != "thd" and start_positions is None and cp_size == 1
    if not is_plain and is_exporting_to_onnx():
        if cp_size > 1:
            refuse_onnx("rotary embedding with context parallelism")
        positions = _positions_in_a_graph(tokens, tensor_format, cu_seqlens, start_positions)
        return rotary.rotate_by_angles(t, freqs[:, 0][positions.long()], interleaved)
    if tensor_format == "thd":
        lengths = _packed_lengths(cu_seqlens, tokens * cp_size)
        angles = _angles_on_this_rank(freqs, lengths, start_positions, cp_size, cp_rank)[:, None]
        return rotary.rotate_by_angles(t, angles, interleaved)
    if is_plain:
        _check_table_length(freqs, tokens)
        angles = freqs[:tokens].transpose(0, 1)
    else:
        batch = 1 if start_positions is None else t.shape[_AXES[tensor_format].index("batch")]
        angles = _angles_on_this_rank(
            freqs, [tokens * cp_size] * batch, start_positions, cp_size, cp_rank
        )
        angles = angles.view(batch, tokens, 1, freqs.shape[3])
    angles = angles if tensor_format == "bshd" else angles.transpose(0, 1)
    return rotary.rotate_by_angles(t, angles, interleaved)


def apply_fused_qkv_rotary_pos_emb(
    qkv: Tensor,
    q_freqs: Tensor,
    k_freqs: Tensor,
    qkv_split_arg_list: list[int],
    tensor_format: str = "sbhd",
    start_positions: Tensor | None = None,
    interleaved: bool = False,
    cu_seqlens: Tensor | None = None,
    cp_size: int = 1,
    cp_rank: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Split joined queries, keys and values, and rotate the first two as `apply_rotary_pos_emb`.

    Args:
        qkv: For each head of keys, its queries, key and value along the last of four axes.
        q_freqs: The queries' angles, `[positions, 1, 1, width]`.
        k_freqs: The keys' angles, of the same form.
        qkv_split_arg_list: The channels of the three parts. The first is a multiple of the second.
        tensor_format: `"sbhd"` or `"bshd"`.
        start_positions: Each sequence's first position, as integers `[batch]`. `None` means 0.
        interleaved: Whether a pair is two neighbouring channels.
        cu_seqlens: Accepted and ignored.
        cp_size: The number of context-parallel ranks.
        cp_rank: This rank.

    Returns:
        The queries, with one head's channels on the last axis, the keys and the values.
    """
    if tensor_format not in ("sbhd", "bshd"):
        raise ValueError(f"tensor_format must be sbhd or bshd, not {tensor_format!r}")
    sizes = list(qkv_split_arg_list)
    if len(sizes) != 3 or min(sizes) < 1 or sizes[0] % sizes[1]:
        raise ValueError(
            f"qkv_split_arg_list must be 3 sizes, the first a multiple of the second, not {sizes}"
        )
    check_shape("qkv", qkv, *_AXES[tensor_format][:3], sum(sizes))
    queries, keys, values = qkv.split_with_sizes(sizes, 3)
    queries = unflattened(queries, 3, (sizes[0] // sizes[1], sizes[1])).flatten(2, 3)
    settings = tensor_format, start_positions, interleaved, True, None, cp_size, cp_rank
    return (
        apply_rotary_pos_emb(queries, q_freqs, *settings),
        apply_rotary_pos_emb(keys, k_freqs, *settings),
        values.contiguous(),
    )


def _positions_in_a_graph(
    tokens: int, tensor_format: str, cu_seqlens: Tensor | None, starts: Tensor | None
) -> Tensor:
    """Return each token's position, laid out as the tokens are, without reading any value."""
    if tensor_format == "thd":
        bounds = _checked_bounds(cu_seqlens)
        return packed_positions(bounds, bounds, starts, tokens)
    assert starts is not None
    positions = starts[:, None] + torch.arange(tokens, device=starts.device)
    return positions if tensor_format == "bshd" else positions.T


def _checked_bounds(cu_seqlens: Tensor | None) -> Tensor:
    if cu_seqlens is None:
        raise ValueError("cu_seqlens must be given when tensor_format is 'thd'")
    check_integer("cu_seqlens", cu_seqlens)
    check_shape("cu_seqlens", cu_seqlens, "sequences + 1")
    return cu_seqlens


def _packed_lengths(cu_seqlens: Tensor | None, total: int) -> list[int]:
    """Return each packed sequence's length, once `cu_seqlens` is known to span `total` tokens."""
    bounds = _checked_bounds(cu_seqlens).tolist()
    if bounds[:1] != [0] or bounds[-1] != total or bounds != sorted(bounds):
        raise ValueError(
            f"cu_seqlens must rise from 0 to {total}, t's tokens on all ranks: {bounds}"
        )
    return [end - start for start, end in itertools.pairwise(bounds)]


def _angles_on_this_rank(
    freqs: Tensor, lengths: list[int], start_positions: Tensor | None, ranks: int, rank: int
) -> Tensor:
    """Return the angles of the tokens that this rank holds, as `[tokens, width]`."""
    starts = [0] * len(lengths)
    if start_positions is not None:
        check_integer("start_positions", start_positions)
        check_shape("start_positions", start_positions, len(lengths))
        starts = start_positions.tolist()
    for start, length in zip(starts, lengths, strict=True):
        if start < 0:
            raise ValueError(f"start_positions must not be negative: {starts}")
        _check_table_length(freqs, start + length)
    shares = Shares(tuple(lengths), tuple(lengths), ranks, balanced=ranks > 1)
    spans = [
        (start + chunk.position, chunk.size)
        for start, chunks in zip(starts, shares.chunks(rank), strict=True)
        for chunk in chunks
    ]
    return freqs[:, 0, 0].index_select(0, rows_in(spans, freqs.device))


def _check_table_length(freqs: Tensor, end: int) -> None:
    if end > freqs.shape[0]:
        raise ValueError(f"freqs has {len(freqs)} positions, but a sequence needs {end}")
