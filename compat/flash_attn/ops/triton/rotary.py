"""The function under `layers.rotary`, which models call from their own autograd functions."""

from torch import Tensor

from compat._ops.attention.lengths import checked_starts
from compat._ops.attention.positions import in_place_of, rotate_from

__all__ = ["apply_rotary"]


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """Run `layers.rotary.apply_rotary_emb`, or with `conjugate` rotate the other way."""
    if cu_seqlens is not None:
        cu_seqlens = checked_starts("", cu_seqlens, max_seqlen)
    y = rotate_from(x, cos, -sin if conjugate else sin, interleaved, seqlen_offsets, cu_seqlens)
    return in_place_of(x, y) if inplace else y
