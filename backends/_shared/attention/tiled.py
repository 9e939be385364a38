"""An engine that goes through a call tile by tile."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import Engine, Results, Three
from compat.backends._shared.attention.sequences import Run
from compat.backends._shared.attention.tiles import Offsets, Tile, cover_each_once, tiles_of


class Tiled(Engine):
    """A subclass attends within one tile, whose tensors are `[members, heads, rows, depth]`."""

    def __init__(self, call: Call, dtype: torch.dtype) -> None:
        super().__init__(call, dtype)
        self.offsets = Offsets(call, working_dtype(dtype))

    @abstractmethod
    def size(self, run: Run) -> tuple[int, int]:
        """Return the most sequences and rows of a run that a tile may have."""

    @abstractmethod
    def attend(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tile's result and log-sum-exp."""

    @abstractmethod
    def derive(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, results: Results) -> Three:
        """Return the tile's shares of the gradients of `q`, `k` and `v`."""

    def forward(self, seed: Tensor | None, with_lse: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        q, k, v = self.call[:3]
        tiles = list(tiles_of(self.call, self.size))
        is_covered = cover_each_once(tiles, self.call)
        if is_covered and len(tiles) == 1:
            out, lse = self.attend(tiles[0], *_parts_of(tiles[0], q, k, v))
            return _as_whole(out, q), _as_whole(lse, q).mT, None

        out = q.new_empty((*q.shape[:3], v.shape[3]), dtype=self.dtype)
        lse = q.new_empty((len(q), q.shape[2], q.shape[1]), dtype=working_dtype(self.dtype))
        if not is_covered:
            out.zero_()
            lse.fill_(-math.inf)
        for tile in tiles:
            out_of_tile, lse_of_tile = self.attend(tile, *_parts_of(tile, q, k, v))
            tile.of_queries(out).copy_(out_of_tile)
            tile.of_queries(lse.mT).copy_(lse_of_tile)
        return out, lse, None

    def backward(
        self,
        results: Results,
        state: Tensor | None,
        grad_slopes: Tensor | None,
        grad_bias: Tensor | None,
    ) -> Three:
        q, k, v = self.call[:3]
        out, lse, grad_out, grad_lse = results

        def shares_of(tile: Tile) -> Three:
            rows = [tile.of_queries(x) for x in (out, lse.mT, grad_out)]
            of_lse = None if grad_lse is None else tile.of_queries(grad_lse.mT)
            return self.derive(tile, *_parts_of(tile, q, k, v), Results._make([*rows, of_lse]))

        tiles = list(tiles_of(self.call, self.size))
        is_covered = cover_each_once(tiles, self.call)
        if is_covered and len(tiles) == 1:
            grad_q, grad_k, grad_v = map(_as_whole, shares_of(tiles[0]), (q, k, v))
            return grad_q, grad_k, grad_v

        wide = working_dtype(self.dtype)
        grad_q, grad_k, grad_v = (
            x.new_empty(x.shape) if is_covered else x.new_zeros(x.shape, dtype=wide)
            for x in (q, k, v)
        )
        take = Tensor.copy_ if is_covered else Tensor.add_
        for tile in tiles:
            parts = _parts_of(tile, grad_q, grad_k, grad_v)
            for part, share in zip(parts, shares_of(tile), strict=True):
                take(part, share)
        return grad_q, grad_k, grad_v


def _parts_of(tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> Three:
    return tile.of_queries(q), tile.of_keys(k), tile.of_keys(v)


def _as_whole(of_only_tile: Tensor, like: Tensor) -> Tensor:
    """Return a tile's result as `[batch, tokens, heads, ...]`."""
    rows_first = of_only_tile.transpose(1, 2)
    return rows_first.reshape(*like.shape[:2], *rows_first.shape[2:])
