"""Attention by tiles, on a fused kernel that knows nothing of windows or of packed sequences."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import Results, Three, fitted, with_lse_as_a_channel
from compat.backends._shared.attention.sequences import Run
from compat.backends._shared.attention.tiled import Tiled
from compat.backends._shared.attention.tiles import Tile, bounded_size


class Fused(Tiled):
    """Gives tiles to a kernel that takes one depth, and a causal flag or offsets to add.

    It cannot serve a call that `needs_scores`.
    """

    takes_groups: bool  # Whether the kernel takes fewer heads of keys than of queries.
    alignment: int  # The kernel's depth, and its other strides, are multiples of this.

    def __init__(self, call: Call, dtype: torch.dtype) -> None:
        super().__init__(call, dtype)
        self._repeats = 1 if self.takes_groups else call.q.shape[2] // call.k.shape[2]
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

    def attend(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        offsets, causal = self._masking(tile)
        out, lse = self.kernel(self._inputs(q, k, v, v.shape[3]), offsets, causal)
        out = out[..., : v.shape[3]]
        if self._tables and offsets is not None:
            sees_nothing = offsets.amax(-1) == -math.inf
            out.masked_fill_(sees_nothing[..., None], 0)
            lse.masked_fill_(sees_nothing, -math.inf)
        return out, lse

    def derive(self, tile: Tile, q: Tensor, k: Tensor, v: Tensor, results: Results) -> Three:
        out, grad_out = with_lse_as_a_channel(results.out, results.grad_out, results.grad_lse)
        inputs = self._inputs(q, k, v, out.shape[3])
        out, grad_out = (self._fitted(x, inputs[0].shape[3]) for x in (out, grad_out))
        grad_q, grad_k, grad_v = self.kernel_backward(
            inputs, *self._masking(tile), (out, results.lse, grad_out)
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
        q, k, v = (self._fitted(x, depth) for x in (q, k, v))
        if self._repeats > 1:
            k, v = (x.repeat_interleave(self._repeats, 1) for x in (k, v))
        return q, k, v

    def _fitted(self, x: Tensor, depth: int) -> Tensor:
        return fitted(x.to(self.dtype), depth, self.alignment)
