"""LayerNorm, alone or after dropout and a residual sum."""

from typing import Any

from torch import Tensor

from compat.flash_attn._norms import DropoutAddNorm, dropout_add_norm

__all__ = ["DropoutAddLayerNorm", "dropout_add_layer_norm", "layer_norm"]


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Any:
    """Return the LayerNorm of the last axis of `x`, in its dtype."""
    return dropout_add_norm(False, x, None, weight, bias, 0.0, epsilon)


def dropout_add_layer_norm(
    x0: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    dropout_p: float,
    epsilon: float,
    rowscale: Tensor | None = None,
    layerscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    """Return the LayerNorm of `dropout(x0 * rowscale * layerscale) + residual`, in `x0`'s dtype.

    Args:
        x0: `[..., channels]`.
        residual: A tensor of the same shape, or `None`.
        weight: `[channels]`.
        bias: `[channels]`, or `None`.
        dropout_p: The chance that an element of `x0` is dropped.
        epsilon: It is added to the variance.
        rowscale: One factor for each row of `x0`.
        layerscale: One factor for each channel.
        prenorm: Whether to return the sum too, in the dtype of `residual`.
        residual_in_fp32: Whether that sum is in float32 where there is no `residual`.
        return_dropout_mask: Whether to return, last, a uint8 tensor that is 1 for what was kept.
    """
    options = rowscale, layerscale, prenorm, residual_in_fp32, return_dropout_mask
    return dropout_add_norm(False, x0, residual, weight, bias, dropout_p, epsilon, *options)


class DropoutAddLayerNorm(DropoutAddNorm):
    """Runs `dropout_add_layer_norm` with its own weight and bias, and in training dropout `p`."""

    _is_rms = False
