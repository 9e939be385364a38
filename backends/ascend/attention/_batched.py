"""Attention by tiles of like sequences, in the vendor's batched layout."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.padding import pad
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import Results, Three
from compat.backends._shared.attention.sequences import Run
from compat.backends._shared.attention.tiled import Tiled
from compat.backends._shared.attention.tiles import Offsets, Tile, bounded_size
from compat.backends.ascend.attention import _launches
from compat.backends.ascend.attention._launches import Launch, Launcher, Options

_MOST_SEQUENCES = 2**21
_KEYS_IN_WHOLE_BLOCKS = 64
# The kernel gives a hidden key the lowest float32, so a bias must stay above that.
_LOWEST_BIAS = torch.finfo(torch.float32).min * (1 - 2**-23)


class _Tables(NamedTuple):
    """What a tile adds to its scores, and the keys that it hides. Both may broadcast."""

    offsets: Tensor | None
    hidden: Tensor | None


class Batched(Tiled):
    """Serves any call. Like sequences with no table are one launch, with or without a window."""

    def __init__(self, call: Call, dtype: torch.dtype) -> None:
        super().__init__(call, dtype)
        self._additions = Offsets(call._replace(left=-1, right=-1, mask=None), dtype)
        self._adds = call.bias is not None or call.alibi_slopes is not None
        # The vendor scales the bias too, so the queries are scaled first and it is given 1.
        self._factor, self._scale = (call.scale, 1.0) if self._adds else (1.0, call.scale)

    def forward(self, seed: Tensor | None, with_lse: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        self._launcher = Launcher(self.call)
        out, lse, _ = super().forward(seed, with_lse)
        return out, lse, self._launcher.state()

    def backward(
        self,
        results: Results,
        state: Tensor | None,
        grad_slopes: Tensor | None,
        grad_bias: Tensor | None,
    ) -> Three:
        self._launcher = Launcher(self.call, state)
        return super().backward(results, state, grad_slopes, grad_bias)

    def size(self, run: Run) -> tuple[int, int]:
        call, heads = self.call, self.call.q.shape[2]
        members, rows = run.size, run.queries.length
        if self._adds or call.mask is not None:
            is_per_head = self._adds or call.dropout or _has_heads(call.mask)
            members, rows = bounded_size(call, run, heads if is_per_head else 1)
        elif call.dropout:
            members = _launches.MOST_DROPOUT_SCORES // (heads * rows * run.keys.length)
            if not members:
                members, rows = bounded_size(call, run, heads)
        return min(members, _MOST_SEQUENCES), min(rows, _launches.MOST_TOKENS)

    def attend(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        tables = self._tables(tile)
        out, lse = self._launcher.forward(self._launch(tile, q, k, v, tables), self._scale)
        out = out.transpose(1, 2)
        if tables.hidden is not None:  # The kernel gives such a row the mean of the values.
            sees_nothing = tables.hidden.all(-1)
            out.masked_fill_(sees_nothing[..., None], 0)
            lse.masked_fill_(sees_nothing, -math.inf)
        return out, lse

    def derive(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, results: Results) -> Three:
        out, grad_out = self._rows_first(results.out), self._rows_first(results.grad_out)
        grad_lse = None if results.grad_lse is None else results.grad_lse.mT
        launch = self._launch(tile, q, k, v, self._tables(tile))
        results = Results(out, results.lse, grad_out, grad_lse)
        grads = self._launcher.backward(launch, self._scale, results)
        grad_q, grad_k, grad_v = (grad.transpose(1, 2) for grad in grads)
        keys = len(tile.keys)
        return self._scaled(grad_q), grad_k[:, :, :keys], grad_v[:, :, :keys]

    def _rows_first(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).to(self.dtype)

    def _scaled(self, x: Tensor) -> Tensor:
        return x if self._factor == 1 else x * self._factor

    def _launch(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, tables: _Tables) -> Launch:
        members, heads, rows, _ = q.shape
        q, k, v = self._scaled(self._rows_first(q)), self._rows_first(k), self._rows_first(v)
        if extra := self._extra_keys(tile):
            k, v = (pad(x, (0, 0, 0, 0, 0, extra)) for x in (k, v))
        keys, (offsets, hidden) = k.shape[1], tables
        if hidden is None:
            options = self._band(tile)
        else:
            outer = (members, heads) if _has_heads(hidden) else (len(hidden), 1)
            options = {"atten_mask": hidden.expand(*outer, rows, keys)}
        if offsets is not None:
            # Backward takes one row for all queries only if each sequence has its own.
            outer = (members if offsets.shape[2] == 1 else len(offsets)), heads
            options["pse"] = offsets.expand(*outer, -1, keys)
        return Launch(q, k, v, members * heads * rows * keys, options)

    def _band(self, tile: Tile) -> Options:
        call, rows, keys = self.call, len(tile.rows), len(tile.keys)
        if tile.is_within_band(call):
            return {}
        # The tile's last query stands this far before its last key.
        lag = keys - rows - tile.shift
        before = keys if call.left < 0 else min(call.left + lag, keys)
        after = rows if call.right < 0 else min(call.right - lag, rows)
        if before == keys and after in (0, rows - keys):
            return _launches.causal_options(call.q.device, bottom_right=after == 0)
        return _launches.band_options(call.q.device, before, after)

    def _extra_keys(self, tile: Tile) -> int:
        """Return how many hidden keys bring a table's long rows to whole blocks."""
        has_bytes = self.call.mask is not None or bool(self.call.dropout)
        row_bytes = len(tile.keys) * (self.dtype.itemsize if self._adds else has_bytes)
        return -len(tile.keys) % _KEYS_IN_WHOLE_BLOCKS if row_bytes > _launches.LONGEST_STEP else 0

    def _tables(self, tile: Tile) -> _Tables:
        """The band is among the hidden keys only if others are, since a launch takes one mask."""
        call, offsets, extra = self.call, self._additions.of(tile), self._extra_keys(tile)
        reasons = [] if call.mask is None else [~tile.of_table(call.mask)]
        if call.bias is not None and offsets is not None:
            # A block of minus infinities would make the running softmax NaN.
            reasons.append(tile.of_table(call.bias) == -math.inf)
            offsets = offsets.clamp(min=max(torch.finfo(self.dtype).min, _LOWEST_BIAS))
        if not reasons and not extra:
            return _Tables(offsets, None)
        hidden = self._outside_the_band(tile)
        for reason in reasons:
            hidden = hidden | reason
        if extra:
            hidden = torch.cat([hidden, hidden.new_ones((*hidden.shape[:3], extra))], 3)
            if offsets is not None:
                offsets = pad(offsets.expand(-1, -1, -1, len(tile.keys)), (0, extra))
        return _Tables(offsets, hidden)

    def _outside_the_band(self, tile: Tile) -> Tensor:
        call, rows, keys = self.call, len(tile.rows), len(tile.keys)
        if tile.is_within_band(call):
            return call.q.new_zeros((1, 1, 1, keys), dtype=torch.bool)
        seen = call.q.new_ones((1, 1, rows, keys), dtype=torch.bool)
        if call.right >= 0:
            seen = seen.tril(min(tile.shift + call.right, keys))
        if call.left >= 0:
            seen = seen.triu(max(tile.shift - call.left, -rows))
        return ~seen


def _has_heads(table: Tensor | None) -> bool:
    return table is not None and table.shape[1] > 1
