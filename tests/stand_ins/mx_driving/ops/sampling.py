"""Deformable aggregation and geometric kernel attention. Both drop a second derivative."""

import torch
from torch_npu._calls.kernel import observed, require

from .. import _C


@observed("deformable_aggregation")
class AdsDeformableAggregation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, mc_ms_feat, spatial_shape, scale_start_index, sampling_location, weights):
        require(mc_ms_feat.numel() and weights.numel(), "an input is empty")
        tables = spatial_shape.int(), scale_start_index.int()
        inputs = [each.contiguous() for each in (mc_ms_feat, *tables, sampling_location, weights)]
        ctx.save_for_backward(*inputs)
        return _C.npu_deformable_aggregation(*inputs)

    @staticmethod
    @torch.no_grad()
    def backward(ctx, grad):
        features, _, _, *samples = inputs = ctx.saved_tensors
        totals = [torch.zeros_like(each) for each in (features, *samples)]
        _C.npu_deformable_aggregation_backward(*inputs, grad.contiguous(), *totals)
        return totals[0], None, None, *totals[1:]


@observed("geometric_kernel_attention")
class GeometricKernelAttentionFunc(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx, value, spatial_shapes, level_start_index, sampling_locations, attention_weights
    ):
        inputs = value, spatial_shapes, level_start_index, sampling_locations, attention_weights
        ctx.save_for_backward(*inputs)
        output = value.new_zeros(*attention_weights.shape[:2], value.shape[2:].numel())
        _C.geometric_kernel_attention_forward(*inputs, output)
        return output

    @staticmethod
    @torch.no_grad()
    def backward(ctx, grad):
        to_value, to_weights = _C.geometric_kernel_attention_backward(*ctx.saved_tensors, grad)
        return to_value, None, None, None, to_weights


deformable_aggregation = AdsDeformableAggregation.apply
geometric_kernel_attention = GeometricKernelAttentionFunc.apply
