"""apex's softmax of scaled scores under a mask."""

from torch import Tensor

from compat._extensions.apex.scaled_softmax_cuda import backward
from compat._ops.attention.softmax import scaled_softmax

__all__ = ["backward", "forward", "get_batch_per_block"]


def forward(input: Tensor, mask: Tensor, scale_factor: float | Tensor) -> Tensor:
    """Return the softmax over keys of `[batch, heads, queries, keys]`, times `scale_factor`.

    `mask` is `[batch or 1, 1, queries, keys]`, and true where a key is hidden. A query that sees
    no key gets zeros.
    """
    return scaled_softmax(input, float(scale_factor), mask)


def get_batch_per_block(query_seq_len: int, key_seq_len: int, batches: int, attn_heads: int) -> int:
    """Return the rows in a block of apex's kernel. Callers fuse only sizes that this divides."""
    # Any size would do here, but the fused and unfused paths differ on a row that is hidden whole.
    width = 1 << (key_seq_len - 1).bit_length()
    return 128 // min(width, 32) * (2 if width <= 128 else 1)
