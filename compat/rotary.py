"""The rotary embedding functions of transformers, diffusers and torch_npu, over one fused op.

Each computes `x * cos + R(x) * sin`, where `R` turns each pair of channels (a, b) into (-b, a). The
input and both tables get gradients. Each result is contiguous, has its input's dtype, and is
rounded once.
"""

from collections.abc import Sequence

from torch import Tensor

from compat._ops.transformer.rotary import pair_up, rotary

__all__ = ["apply_rotary_emb", "apply_rotary_pos_emb", "npu_rotary_mul"]


def apply_rotary_pos_emb(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
) -> tuple[Tensor, Tensor]:
    """Rotate queries and keys by their positions, as transformers' Llama does.

    Channel `i` is paired with channel `i + width / 2`.

    Args:
        q: The queries, `[batch, heads, tokens, channels]`.
        k: The keys, in the same layout, with any number of heads.
        cos: The cosines, `[batch or 1, tokens, width]`. `width` must be even, and channels past it
            pass through.
        sin: The sines, in the shape of `cos`.
        unsqueeze_dim: The axis of the heads. Pass 2 for `[batch, tokens, heads, channels]`.

    Returns:
        The rotated queries and the rotated keys, each in its input's shape.
    """
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return rotary(q, cos, sin, False), rotary(k, cos, sin, False)


def apply_rotary_emb(
    x: Tensor,
    freqs_cis: Tensor | Sequence[Tensor],
    use_real: bool = True,
    use_real_unbind_dim: int = -1,
    sequence_dim: int = 2,
) -> Tensor:
    """Rotate queries or keys by their positions, as diffusers' function of this name does.

    Args:
        x: The queries or keys. They are `[batch, heads, tokens, channels]` if `sequence_dim` is 2,
            and `[batch, tokens, heads, channels]` if it is 1 or `use_real` is false.
        freqs_cis: A pair `(cos, sin)`, each `[tokens, channels]`, which is moved to the device of
            `x`. If `use_real` is false, one complex tensor `[batch or 1, tokens, channels / 2]`.
        use_real: Whether the tables are real. If not, neighbouring channels are paired, and the
            next two arguments are ignored.
        use_real_unbind_dim: -1 pairs neighbouring channels, and -2 pairs each channel of the first
            half with the same one of the second.
        sequence_dim: The axis of `x` that holds the tokens, 1 or 2.

    Returns:
        The rotated tensor, in the shape of `x`.
    """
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
    """Rotate pairs of channels by given cosines and sines, as torch_npu's function does.

    Args:
        input: The queries or keys, with up to four axes, the last an even number of channels.
        r1: The cosines, which have as many channels and broadcast to the shape of `input`.
        r2: The sines, in the shape of `r1`.
        rotary_mode: `"half"` pairs each channel of the first half with the same one of the second,
            and `"interleave"` pairs neighbouring channels.

    Returns:
        The rotated tensor, in the shape of `input`.
    """
    if rotary_mode not in ("half", "interleave"):
        raise ValueError(f"rotary_mode must be 'half' or 'interleave', not {rotary_mode!r}")
    return _rotate_all_channels(input, r1, r2, rotary_mode == "interleave")


def _rotate_all_channels(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotate `x`, and refuse tables that do not cover exactly its channels."""
    if cos.shape[-1:] != x.shape[-1:]:
        raise ValueError(f"the tables are {list(cos.shape)}, but must end as {list(x.shape)} does")
    return rotary(x, cos, sin, interleaved)
