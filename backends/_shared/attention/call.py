"""The arguments of dot-product attention's kernels, under their names."""

from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends._shared.attention.sequences import Sequences, sequences_of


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
        return any(x is not None for x in (self.cu_seqlens_q, self.seqused_q, self.seqused_k))

    def has_band(self) -> bool:
        """Tell whether a causal mask or a window bounds what a query sees."""
        return self.left >= 0 or self.right >= 0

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
