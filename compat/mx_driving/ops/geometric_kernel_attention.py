"""MapTR's geometric kernel attention, under mx_driving's names."""

from torch import Tensor

from compat._ops.attention import geometric_kernel
from compat._shared.function import Function

__all__ = ["GeometricKernelAttentionFunc", "geometric_kernel_attention"]


def geometric_kernel_attention(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Return for each query and head a weighted sum of whole pixels from several feature maps.

    `value` and `attention_weights` get gradients. Autocast rounds no input.

    Args:
        value: The feature maps, `[batch, length, heads, depth]`. Along `length`, each level's
            pixels lie row by row.
        spatial_shapes: Each level's (height, width), as integers `[levels, 2]`.
        level_start_index: Where each level starts along `length`, as integers `[levels]`.
        sampling_locations: Each sample's (x, y) in pixels, `[batch, queries, heads, levels, points,
            2]`. Fractions are dropped, and a pixel outside its level moves to the nearest inside.
        attention_weights: Each sample's weight, `[batch, queries, heads, levels, points]`.

    Returns:
        The sums, `[batch, queries, heads * depth]`, in the dtype of `value`.
    """
    pixels = geometric_kernel.whole_pixels(sampling_locations)
    return geometric_kernel.geometric_kernel_attention(
        value, spatial_shapes, level_start_index, pixels, attention_weights
    )


class GeometricKernelAttentionFunc(Function):
    """The autograd-style class whose `apply` is `geometric_kernel_attention`."""

    apply = staticmethod(geometric_kernel_attention)
