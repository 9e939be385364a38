import torch
from torch.autograd.function import once_differentiable
from torch_npu._calls.kernel import observed, require

from .. import _C


@observed("sigmoid_focal_loss")
class SigmoidFocalLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logit, target, gamma=2.0, alpha=0.25, weight=None, reduction="mean"):
        require(target.dtype == torch.int64, "the targets are not int64")
        require(weight is None and reduction == "none", "not simulated")
        ctx.save_for_backward(logit, target, logit.new_empty(0))
        ctx.options, loss = (gamma, alpha), torch.zeros_like(logit)
        _C.sigmoid_focal_loss(logit, target, logit.new_empty(0), loss, gamma, alpha)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        slopes = torch.zeros_like(grad)
        _C.sigmoid_focal_loss_backward(*ctx.saved_tensors, slopes, *ctx.options)
        return slopes * grad, *[None] * 5


sigmoid_focal_loss = SigmoidFocalLossFunction.apply
