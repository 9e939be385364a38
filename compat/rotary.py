"""The rotary functions of transformers, diffusers and torch_npu, over one fused op.

Each result is contiguous, has its input's dtype, and is rounded once.
"""

from collections.abc import Sequence

from torch import Tensor

from compat._ops.transformer.rotary import pair_up, rotary

__all__ = ["apply_rotary_emb", "apply_rotary_pos_emb", "npu_rotary_mul"]


def apply_rotary_pos_emb(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
) -> tuple[Tensor, Tensor]:
    """transformers' function, in Llama's form. The tables are `[batch, tokens, channels]`."""
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return rotary(q, cos, sin, False), rotary(k, cos, sin, False)


def apply_rotary_emb(
    x: Tensor,
    freqs_cis: Tensor | Sequence[Tensor],
    use_real: bool = True,
    use_real_unbind_dim: int = -1,
    sequence_dim: int = 2,
) -> Tensor:
    """diffusers' function. `freqs_cis` is `(cos, sin)`, or complex if not `use_real`."""
    if not use_real:
        if not (isinstance(freqs_cis, Tensor) and freqs_cis.is_complex()):
            raise TypeError("with use_real=False, freqs_cis must be a complex tensor")
        turns = freqs_cis.unsqueeze(2)
        return _rotate_all_channels(x, pair_up(turns.real, True), pair_up(turns.imag, True), True)
    if sequence_dim not in (1, 2):
        raise ValueError(f"sequence_dim must be 1 or 2, not {sequence_dim}")
    if use_real_unbind_dim not in (-1, -2):
        raise ValueError(f"use_real_unbind_dim must be -1 or -2, not {use_real_unbind_dim}")
    cos, sin = (table.to(x.device) for table in freqs_cis)
    if sequence_dim == 1:
        cos, sin = cos[:, None], sin[:, None]
    return _rotate_all_channels(x, cos, sin, use_real_unbind_dim == -1)


def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    """torch_npu's function. `r1` is the cosine, and `r2` the sine."""
    if rotary_mode not in ("half", "interleave"):
        raise ValueError(f"rotary_mode must be 'half' or 'interleave', not {rotary_mode!r}")
    return _rotate_all_channels(input, r1, r2, rotary_mode == "interleave")


def _rotate_all_channels(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    if cos.shape[-1:] != x.shape[-1:]:
        raise ValueError(f"the tables are {list(cos.shape)}, but must end as {list(x.shape)} does")
    return rotary(x, cos, sin, interleaved)
