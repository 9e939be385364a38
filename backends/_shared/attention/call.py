"""The arguments of dot-product attention's kernels, under their names."""

from typing import NamedTuple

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

    def has_band(self) -> bool:
        """Tell whether a causal mask or a window bounds what a query sees."""
        return self.left >= 0 or self.right >= 0

    def shift(self, queries: int, keys: int) -> int:
        """Return the key at whose place the first query stands, in a sequence of these lengths."""
        return keys - queries if self.bottom_right else 0


# The arguments of `attention_backward` that are a `Call`'s.
BACKWARD_FIELDS = Call._fields.index("softcap") + 1
