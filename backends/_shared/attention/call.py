"""The arguments of dot-product attention's kernels, under their names."""

from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.compiling import is_known
from compat.backends._shared.attention.sequences import Sequences, sequences_of


def has_whole_rows(x: Tensor) -> bool:
    """Tell whether each row along the last axis is contiguous, and none starts inside another.

    Torch's kernels lay out their results in the order of an input's strides, and then write whole
    rows. A tie for the innermost axis, as `unfold` makes, would scramble them.
    """
    *outer, inner = x.stride()
    depth = x.shape[-1]
    return inner == 1 and not any(is_known(step > 0) and is_known(step < depth) for step in outer)


class Call(NamedTuple):
    """The first arguments of `attention`'s kernel. `attention_backward` has those to `softcap`."""

    q: Tensor
    k: Tensor
    v: Tensor
    scale: float
    left: int
    right: int
    bottom_right: bool
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    seqused_q: Tensor | None
    seqused_k: Tensor | None
    alibi_slopes: Tensor | None
    softcap: float
    bias: Tensor | None = None
    mask: Tensor | None = None
    dropout: float = 0.0

    def sequences(self) -> Sequences:
        """Return its sequences, which may wait for the device to read their lengths."""
        lengths = self.cu_seqlens_q, self.cu_seqlens_k, self.seqused_q, self.seqused_k
        return sequences_of(self.q, self.k, *lengths)

    def has_lengths(self) -> bool:
        """Tell whether its sequences are packed or padded."""
        return not (self.cu_seqlens_q is None and self.seqused_q is None and self.seqused_k is None)

    def has_band(self) -> bool:
        """Tell whether a causal mask or a window bounds what a query sees."""
        return self.left >= 0 or self.right >= 0

    def has_tables(self) -> bool:
        """Tell whether it has slopes, a bias or a mask."""
        return not (self.alibi_slopes is None and self.bias is None and self.mask is None)

    def is_plain(self) -> bool:
        """Tell whether, but for dropout, a flag for causality from the top left describes it."""
        # Torch's kernels scale their minus infinities too.
        if self.has_lengths() or self.has_tables() or self.softcap or self.scale <= 0:
            return False
        if not (has_whole_rows(self.q) and has_whole_rows(self.k) and has_whole_rows(self.v)):
            return False
        if not self.has_band():
            return True
        is_from_top_left = self.shift(self.q.shape[1], self.k.shape[1]) == 0
        return self.left < 0 and self.right == 0 and is_known(is_from_top_left)

    def learns_tables(self) -> bool:
        """Tell whether the bias or the slopes need a gradient."""
        tables = self.bias, self.alibi_slopes
        return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tables)

    def needs_scores(self) -> bool:
        """Tell whether it asks for more than a kernel can do that only adds offsets to scores."""
        return bool(self.softcap or self.dropout) or self.learns_tables()

    def shift(self, queries: int, keys: int) -> int:
        """Return the key at whose place the first query stands, in a sequence of these lengths."""
        return keys - queries if self.bottom_right else 0


# The arguments of `attention_backward` that are a `Call`'s.
BACKWARD_FIELDS = Call._fields.index("softcap") + 1
