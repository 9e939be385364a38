"""Two ways to attend within a tile: in plain torch, or by a fused kernel that takes offsets."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.precision import widen, working_dtype
from compat._base.torch_private import Generator
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.sequences import Run
from compat.backends._shared.attention.tiles import Offsets, Tile, bounded_size

Three = tuple[Tensor, Tensor, Tensor]


class Results(NamedTuple):
    """A tile's rows of attention's results and of their gradients. `lse` is never infinite."""

    out: Tensor
    lse: Tensor
    grad_out: Tensor
    grad_lse: Tensor | None


class Method(ABC):
    """Attends within the tiles of one call, whose tensors are `[members, heads, rows, depth]`."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.offsets = Offsets(call, working_dtype(call.q.dtype))

    @abstractmethod
    def size(self, run: Run) -> tuple[int, int]:
        """Return the most sequences and rows of a run that a tile may have."""

    @abstractmethod
    def forward(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tile's result and log-sum-exp."""

    @abstractmethod
    def backward(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, results: Results) -> Three:
        """Return the tile's shares of the gradients of `q`, `k` and `v`."""


class Plain(Method):
    """Holds a tile's scores, and so can cap them, drop some, and find the tables' gradients.

    Backward draws the same numbers from `seed` as forward did, since it meets the same tiles. It
    adds to `grad_slopes` and `grad_bias`, if they are given.
    """

    def __init__(
        self,
        call: Call,
        seed: Tensor | None,
        grad_slopes: Tensor | None = None,
        grad_bias: Tensor | None = None,
    ) -> None:
        super().__init__(call)
        self._generator = None if seed is None else Generator(seed.device).manual_seed(int(seed))
        self._grad_slopes, self._grad_bias = grad_slopes, grad_bias

    def size(self, run: Run) -> tuple[int, int]:
        return bounded_size(self.call, run, self.call.q.shape[2])

    def forward(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        scores = self._with_offsets(tile, self._capped_products(widen(q), widen(k)))
        largest = scores.amax(-1, keepdim=True)
        largest.masked_fill_(largest == -math.inf, 0)
        weights = scores.sub_(largest).exp_()
        totals = weights.sum(-1, keepdim=True)
        if self.call.dropout:
            weights.mul_(self._kept(weights))
        # The largest score adds 1, so a smaller total is that of a query that sees nothing.
        divisors = totals.clamp(min=1) * (1 - self.call.dropout)
        return _times(weights, widen(v)).div_(divisors), (largest + totals.log()).squeeze(-1)

    def backward(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, results: Results) -> Three:
        call = self.call
        q, k, v, grad_out = map(widen, (q, k, v, results.grad_out))
        products = self._capped_products(q, k)
        steepness = (products / call.softcap).square_().neg_().add_(1) if call.softcap else None
        weights = self._with_offsets(tile, products).sub_(results.lse[..., None]).exp_()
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


def _grouped(x: Tensor, key_heads: int) -> Tensor:
    """Join the rows of the heads that share a key head, so that the keys are never repeated."""
    return x.reshape(len(x), key_heads, -1, x.shape[3])


def _times(of_queries: Tensor, of_keys: Tensor) -> Tensor:
    product = _grouped(of_queries, of_keys.shape[1]) @ of_keys
    return product.view(*of_queries.shape[:3], -1)


def _summed_over_rows(scores: Tensor, of_queries: Tensor, key_heads: int) -> Tensor:
    return _grouped(scores, key_heads).mT @ _grouped(of_queries, key_heads)


class Fused(Method):
    """Gives tiles to a kernel that takes one depth, and a causal flag or offsets to add.

    Args:
        call: One without a cap, dropout, or a table that needs a gradient.
        dtype: The dtype in which the kernel is given the tensors.
        takes_groups: Whether the kernel takes fewer heads of keys than of queries.
        depth_step: The number of which the kernel's depth is a multiple.
    """

    def __init__(self, call: Call, dtype: torch.dtype, takes_groups: bool, depth_step: int) -> None:
        super().__init__(call)
        self._dtype, self._depth_step = dtype, depth_step
        self._repeats = 1 if takes_groups else call.q.shape[2] // call.k.shape[2]
        self._tables = sum(table is not None for table in (call.bias, call.mask))
        # Torch's kernels scale their minus infinities too.
        is_causal = (call.left, call.right) == (-1, 0) and call.scale > 0
        self._is_only_causal = is_causal and not self._tables and call.alibi_slopes is None

    @abstractmethod
    def kernel(self, inputs: Three, offsets: Tensor | None, causal: bool) -> tuple[Tensor, Tensor]:
        """Return the result and the log-sum-exp. `causal` is aligned to the top left."""

    @abstractmethod
    def kernel_backward(
        self, inputs: Three, offsets: Tensor | None, causal: bool, results: Three
    ) -> Three:
        """Return the gradients of the inputs. `results` are `out`, `lse` and `grad_out`."""

    def size(self, run: Run) -> tuple[int, int]:
        call = self.call
        # A single table is no larger than what the caller already holds.
        needs_no_offsets = not call.has_band() and call.alibi_slopes is None and self._tables < 2
        is_a_triangle = (
            self._is_only_causal and call.shift(run.queries.length, run.keys.length) <= 0
        )
        if needs_no_offsets or is_a_triangle:
            return run.size, run.queries.length
        varies_by_head = self._tables or call.alibi_slopes is not None
        return bounded_size(call, run, call.q.shape[2] if varies_by_head else 1)

    def forward(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        offsets, causal = self._masking(tile)
        out, lse = self.kernel(self._inputs(q, k, v, v.shape[3]), offsets, causal)
        out = out[..., : v.shape[3]]
        if self._tables and offsets is not None:
            sees_nothing = offsets.amax(-1) == -math.inf
            out.masked_fill_(sees_nothing[..., None], 0)
            lse.masked_fill_(sees_nothing, -math.inf)
        return out, lse

    def backward(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, results: Results) -> Three:
        out, lse, grad_out, grad_lse = results
        if grad_lse is not None:
            # The kernel takes `grad_out · out` from each weight's gradient. In one more channel,
            # where the values are 0, that adds the log-sum-exp's gradient.
            out = torch.cat([out, -grad_lse[..., None].to(out.dtype)], -1)
            grad_out = pad(grad_out, (0, 1), value=1)
        inputs = self._inputs(q, k, v, out.shape[3])
        out, grad_out = (self._fitted(x, inputs[0].shape[3]) for x in (out, grad_out))
        grad_q, grad_k, grad_v = self.kernel_backward(
            inputs, *self._masking(tile), (out, lse, grad_out)
        )
        if self._repeats > 1:
            grad_k, grad_v = (x.unflatten(1, (-1, self._repeats)).sum(2) for x in (grad_k, grad_v))
        return grad_q[..., : q.shape[3]], grad_k[..., : k.shape[3]], grad_v[..., : v.shape[3]]

    def _masking(self, tile: Tile) -> tuple[Tensor | None, bool]:
        if self._is_only_causal and tile.shift == 0:
            return None, True
        return self.offsets.of(tile), False

    def _inputs(self, q: Tensor, k: Tensor, v: Tensor, value_depth: int) -> Three:
        depth = max(q.shape[3], value_depth)
        depth += -depth % self._depth_step
        q, k, v = (self._fitted(x, depth) for x in (q, k, v))
        if self._repeats > 1:
            k, v = (x.repeat_interleave(self._repeats, 1) for x in (k, v))
        return q, k, v

    def _fitted(self, x: Tensor, depth: int) -> Tensor:
        x = x.to(self._dtype)
        if x.shape[3] < depth:
            x = pad(x, (0, depth - x.shape[3]))
        return x if self.takes_layout(x) else x.clone(memory_format=torch.contiguous_format)

    def takes_layout(self, x: Tensor) -> bool:
        """Tell whether the kernel can read a tensor with these strides."""
        return x.stride(3) == 1
