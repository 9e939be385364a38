"""PAConv's scored offsets. Backward does not refuse a second derivative: it is dropped."""

import torch
from torch_npu._calls.kernel import observed

from .. import _C


@observed("assign_score_withk")
class AssignScoreWithkFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, point_features, center_features, knn_idx, aggregate):
        (batch, count, kernels, channels), (groups, size) = point_features.shape, knn_idx.shape[1:]
        ctx.sizes = batch, count, groups, kernels, size, channels, int(aggregate != "sum")
        inputs = point_features, center_features, scores, knn_idx
        ctx.save_for_backward(*inputs)
        output = scores.new_zeros(batch, channels, groups, size)
        _C.assign_score_withk(*inputs, output, *ctx.sizes)
        return output

    @staticmethod
    @torch.no_grad()
    def backward(ctx, grad):
        inputs = ctx.saved_tensors
        to_points, to_centres, to_scores = totals = [t.new_zeros(t.shape) for t in inputs[:3]]
        _C.assign_score_withk_grad(grad, *inputs, *totals, *ctx.sizes)
        return to_scores, to_points, to_centres, None, None


assign_score_withk = AssignScoreWithkFunction.apply
