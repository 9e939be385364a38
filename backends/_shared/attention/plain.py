"""Attention by tiles in plain torch, on any device."""

import math

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._base.torch_private import Generator
from compat.backends._shared.attention.engine import ENGINES, Results, Three
from compat.backends._shared.attention.sequences import Run
from compat.backends._shared.attention.tiled import Tiled
from compat.backends._shared.attention.tiles import Tile, bounded_size

PLAIN = "plain"


class _Plain(Tiled):
    """Holds a tile's scores, and so can cap them, drop some, and find the tables' gradients.

    Backward meets the same tiles as forward did, so it draws the same numbers from the seed.
    """

    def forward(self, seed: Tensor | None, with_lse: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        self._start_from(seed)
        out, lse, _ = super().forward(seed, with_lse)
        return out, lse, None if seed is None else seed.clone()

    def backward(
        self,
        results: Results,
        state: Tensor | None,
        grad_slopes: Tensor | None,
        grad_bias: Tensor | None,
    ) -> Three:
        self._start_from(state)
        self._grad_slopes, self._grad_bias = grad_slopes, grad_bias
        return super().backward(results, state, grad_slopes, grad_bias)

    def _start_from(self, seed: Tensor | None) -> None:
        self._generator = None if seed is None else Generator(seed.device).manual_seed(int(seed[0]))

    def size(self, run: Run) -> tuple[int, int]:
        return bounded_size(self.call, run, self.call.q.shape[2])

    def attend(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        scores = self._with_offsets(tile, self._capped_products(widen(q), widen(k)))
        weights, largest, totals = _exponentials(scores)
        if self.call.dropout:
            weights.mul_(self._kept(weights))
        # The largest score adds 1, so a smaller total is that of a query that sees nothing.
        divisors = totals.clamp(min=1) * (1 - self.call.dropout)
        return _times(weights, widen(v)).div_(divisors), (largest + totals.log()).squeeze(-1)

    def derive(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, results: Results) -> Three:
        call = self.call
        q, k, v, grad_out = map(widen, (q, k, v, results.grad_out))
        products = self._capped_products(q, k)
        steepness = (products / call.softcap).square_().neg_().add_(1) if call.softcap else None
        weights = self._weights(self._with_offsets(tile, products), results.lse)
        means = (grad_out * results.out).sum(-1)
        if results.grad_lse is not None:
            means -= results.grad_lse

        grad_weights, used_weights = _times(grad_out, v.mT), weights
        if call.dropout:
            factors = self._kept(weights).div_(1 - call.dropout)
            grad_weights.mul_(factors)
            used_weights = factors.mul_(weights)
        grad_v = _summed_over_rows(used_weights, grad_out, v.shape[1])
        grad_scores = grad_weights.sub_(means[..., None]).mul_(weights)
        self._add_to_tables(tile, grad_scores)
        if steepness is not None:
            grad_scores.mul_(steepness)
        grad_k = _summed_over_rows(grad_scores, q * call.scale, k.shape[1])
        return _times(grad_scores, k).mul_(call.scale), grad_k, grad_v

    def _weights(self, scores: Tensor, lse: Tensor) -> Tensor:
        """Turn scores into their softmax, in place."""
        if self.call.bias is None:
            return scores.sub_(lse[..., None]).exp_()
        # Under a huge bias, such as a mask of `finfo.min`, the log-sum-exp has lost the total.
        weights, _, totals = _exponentials(scores)
        return weights.div_(totals.clamp(min=1))

    def _capped_products(self, q: Tensor, k: Tensor) -> Tensor:
        scale, cap = self.call.scale, self.call.softcap
        return _times(q * (scale / cap), k.mT).tanh_().mul_(cap) if cap else _times(q * scale, k.mT)

    def _with_offsets(self, tile: Tile, products: Tensor) -> Tensor:
        offsets = self.offsets.of(tile)
        return products if offsets is None else products.add_(offsets)

    def _kept(self, weights: Tensor) -> Tensor:
        draws = torch.rand(
            weights.shape, generator=self._generator, dtype=torch.float32, device=weights.device
        )
        return draws.ge_(self.call.dropout).to(weights.dtype)

    def _add_to_tables(self, tile: Tile, grad_scores: Tensor) -> None:
        if self._grad_bias is not None:
            part = tile.of_table(self._grad_bias)
            part += grad_scores.sum_to_size(part.shape)
        if self._grad_slopes is not None:
            part = tile.of_table(self._grad_slopes[..., None, None])
            part -= (grad_scores * tile.distances(part.device).abs_()).sum_to_size(part.shape)


def _exponentials(scores: Tensor) -> Three:
    """Return `exp(scores - largest)`, made in place, each row's `largest`, and each row's total."""
    largest = scores.amax(-1, keepdim=True)
    largest.masked_fill_(largest == -math.inf, 0)
    weights = scores.sub_(largest).exp_()
    return weights, largest, weights.sum(-1, keepdim=True)


def _grouped(x: Tensor, key_heads: int) -> Tensor:
    """Join the rows of the heads that share a key head, so that the keys are never repeated."""
    return x.reshape(len(x), key_heads, -1, x.shape[3])


def _times(of_queries: Tensor, of_keys: Tensor) -> Tensor:
    product = _grouped(of_queries, of_keys.shape[1]) @ of_keys
    return product.view(*of_queries.shape[:3], -1)


def _summed_over_rows(scores: Tensor, of_queries: Tensor, key_heads: int) -> Tensor:
    return _grouped(scores, key_heads).mT @ _grouped(of_queries, key_heads)


ENGINES[PLAIN] = _Plain
