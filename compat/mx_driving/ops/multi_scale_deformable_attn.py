from torch import Tensor

from compat._ops.attention.deformable import deformable_attention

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
    """mmcv's op, without `im2col_step`."""
    return deformable_attention(
        value, value_spatial_shapes, value_level_start_index, sampling_locations, attention_weights
    )


def npu_multi_scale_deformable_attn_function(
    value: Tensor, shape: Tensor, offset: Tensor, locations: Tensor, weight: Tensor
) -> Tensor:
    """The older name."""
    return deformable_attention(value, shape, offset, locations, weight)


class MultiScaleDeformableAttnFunction:
    apply = staticmethod(multi_scale_deformable_attn)
