"""Rotary position embedding, with MindSpeed's signature and its type of error."""

from torch import Tensor

from compat._ops._checks.tensors import check_shape
from compat._ops.transformer.rotary import rotary

__all__ = ["npu_rotary_position_embedding"]


def npu_rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int = 0) -> Tensor:
    """Return `x * cos + R(x) * sin`, where `R` turns each pair of channels (a, b) into (-b, a).

    All three tensors get gradients.

    Args:
        x: The queries or keys, with four axes of which the last is an even number of channels, such
            as `[tokens, batch, heads, channels]`.
        cos: The cosines, with four axes. The last has the size of `x`'s, and each other has that of
            `x`'s or 1.
        sin: The sines, in the shape of `cos`.
        mode: 0 pairs each channel of the first half with the same one of the second, and 1 pairs
            neighbouring channels.

    Returns:
        A contiguous tensor with the shape and dtype of `x`.

    Raises:
        RuntimeError: If `mode`, a shape, a dtype or a device is wrong.
    """
    if mode not in (0, 1):
        raise RuntimeError(f"mode must be 0 or 1, not {mode!r}")
    try:
        check_shape("x", x, "any", "any", "any", "channels")
        check_shape("cos", cos, "1 or x's", "1 or x's", "1 or x's", x.shape[3])
        return rotary(x, cos, sin, mode == 1)
    except (TypeError, ValueError) as error:  # MindSpeed's callers expect this type.
        raise RuntimeError(str(error)) from error
