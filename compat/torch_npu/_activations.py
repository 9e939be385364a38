"""torch_npu's activations."""

from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops.transformer.fusion_calls import (
    activated,
    gated_and_gate,
    scaled_masked_softmax,
    swiglu,
)

_GELUS = {"none": "erf_gelu", "tanh": "gelu"}


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    """Return `silu(a) * b`, where a is the first half of the axis `dim` and b the second."""
    return swiglu(input, dim)


def npu_geglu(
    input: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False
) -> tuple[Tensor, Tensor]:
    """Return `a * gelu(b)` for the halves (a, b) of an axis, and `gelu(b)` without a gradient.

    Args:
        input: A tensor of any shape.
        dim: The axis, whose size is even.
        approximate: 1 for GELU's form with tanh, and 0 for the exact one.
        activate_left: Whether the halves change roles.
    """
    check_choice("approximate", approximate, (0, 1))
    return gated_and_gate(input, dim, _GELUS["tanh" if approximate else "none"], activate_left)


def npu_gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """Return GELU of each value: the exact one for `"none"`, and its usual form for `"tanh"`."""
    check_choice("approximate", approximate, _GELUS)
    return activated(input, _GELUS[approximate])


def npu_fast_gelu(input: Tensor) -> Tensor:
    """Return `input * sigmoid(1.702 * input)`."""
    return activated(input, "qgelu")


def fast_gelu(input: Tensor) -> Tensor:
    """Return what `npu_fast_gelu` does, under its older name."""
    return npu_fast_gelu(input)


def npu_silu(input: Tensor) -> Tensor:
    """Return `input * sigmoid(input)`."""
    return activated(input, "silu")


def npu_scaled_masked_softmax(
    x: Tensor, mask: Tensor, scale: float = 1, fixed_triu_mask: bool = False
) -> Tensor:
    """Return the softmax of `x * scale` along the last axis, in the shape of `x`.

    Args:
        x: The scores.
        mask: Booleans that broadcast to `x`. Where one is true, the scaled score is -10,000.
        scale: The scores' factor.
        fixed_triu_mask: It must be false, as in the original.
    """
    check_choice("fixed_triu_mask", fixed_triu_mask, [False])
    return scaled_masked_softmax(x, mask, scale)
