"""Multi-scale deformable attention, under mx_driving's names."""

from torch import Tensor

from compat._ops.attention.deformable import deformable_attention
from compat._shared.function import Function

__all__ = [
    "MultiScaleDeformableAttnFunction",
    "multi_scale_deformable_attn",
    "npu_multi_scale_deformable_attn_function",
]


def multi_scale_deformable_attn(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Return for each query and head a weighted sum of bilinear samples from several feature maps.

    `value`, `sampling_locations` and `attention_weights` get gradients. Autocast rounds no input.

    Args:
        value: The feature maps, `[batch, length, heads, depth]`. Along `length`, each level's
            pixels lie row by row.
        value_spatial_shapes: Each level's (height, width), as integers `[levels, 2]`. Their areas
            must add up to `length`.
        value_level_start_index: Where each level starts along `length`, as integers `[levels]`.
        sampling_locations: The (x, y) of each sample, `[batch, queries, heads, levels, points, 2]`.
            0 and 1 are a level's outer edges. What lies outside a level, or is not finite, adds 0.
        attention_weights: Each sample's weight, `[batch, queries, heads, levels, points]`. They are
            used as they are, without a softmax.

    Returns:
        The sums, `[batch, queries, heads * depth]`, in the dtype of `value`.
    """
    return deformable_attention(
        value, value_spatial_shapes, value_level_start_index, sampling_locations, attention_weights
    )


def npu_multi_scale_deformable_attn_function(
    value: Tensor, shape: Tensor, offset: Tensor, locations: Tensor, weight: Tensor
) -> Tensor:
    """Return what `multi_scale_deformable_attn` does, under its older names.

    Args:
        value: The feature maps, `[batch, length, heads, depth]`.
        shape: Each level's (height, width), as integers `[levels, 2]`.
        offset: Where each level starts along `length`, as integers `[levels]`.
        locations: Each sample's (x, y) from 0 to 1, `[batch, queries, heads, levels, points, 2]`.
        weight: Each sample's weight, `[batch, queries, heads, levels, points]`.

    Returns:
        The weighted sums of the samples, `[batch, queries, heads * depth]`.
    """
    return deformable_attention(value, shape, offset, locations, weight)


class MultiScaleDeformableAttnFunction(Function):
    """The class form of `multi_scale_deformable_attn`, which is called through `apply`."""

    apply = staticmethod(multi_scale_deformable_attn)
    """Call `multi_scale_deformable_attn` with the same arguments."""
