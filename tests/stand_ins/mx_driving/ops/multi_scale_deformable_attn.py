"""Deformable attention, with autograd."""

import torch
from torch.autograd.function import once_differentiable
from torch_npu._calls.kernel import observed, require
from torch_npu.npu import amp

from .. import _C


@observed("multi_scale_deformable_attn")
class MultiScaleDeformableAttnFunction(torch.autograd.Function):
    @staticmethod
    @amp.custom_fwd(cast_inputs=torch.float32)
    def forward(
        ctx,
        value,
        value_spatial_shapes,
        value_level_start_index,
        sampling_locations,
        attention_weights,
    ):
        tables = [each.to(torch.int32) for each in (value_spatial_shapes, value_level_start_index)]
        # With a float16 value, the locations silently lose their precision here.
        samples = [each.to(value.dtype) for each in (sampling_locations, attention_weights)]
        inputs = value, *tables, *samples
        require(all(each.numel() for each in inputs), "an input is empty")
        ctx.save_for_backward(*inputs)
        return _C.multi_scale_deformable_attn(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        to_value, *to_samples = _C.multi_scale_deformable_attn_backward(*ctx.saved_tensors, grad)
        return to_value, None, None, *to_samples


multi_scale_deformable_attn = MultiScaleDeformableAttnFunction.apply
