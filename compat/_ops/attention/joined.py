"""Queries, keys and values that lie in one tensor."""

from torch import Tensor

from compat._ops._checks.tensors import check_floating, check_floats


def split_qkv(qkv: Tensor, num_heads_q: int | None) -> tuple[Tensor, ...]:
    """Return the queries, the keys and the values in `qkv[batch, tokens, 3, heads, depth]`.

    With `num_heads_q`, it may be `[batch, tokens, all heads, depth]`, with them in that order.
    """
    check_floating("qkv", qkv)
    if qkv.dim() != 4:
        check_floats("qkv", qkv, "batch", "tokens", 3, "heads", "depth")
        return qkv.unbind(2)
    heads = qkv.shape[2]
    if num_heads_q is None or not 0 < num_heads_q < heads or (heads - num_heads_q) % 2:
        raise ValueError(
            f"qkv has 4 axes, so num_heads_q must leave an even number of its {heads} heads, "
            f"but is {num_heads_q}"
        )
    key_heads = (heads - num_heads_q) // 2
    return qkv.split_with_sizes([num_heads_q, key_heads, key_heads], 2)
