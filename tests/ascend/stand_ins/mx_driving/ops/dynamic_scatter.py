"""A reduction over cells. They are packed into one number unchecked, so large ones collide."""

import torch
from torch_npu._calls.kernel import gradients, observed, on_device, require

from ._checks import check_floats

REDUCTIONS = {"max": "amax", "sum": "sum", "mean": "mean"}


def _scatter(feats, coors, reduce_type):
    keys, voxels = (coors.long() * torch.tensor([2**19, 256, 1])).sum(1).unique(return_inverse=True)
    out = feats.new_zeros(len(keys), feats.shape[1]).scatter_reduce(
        0, voxels[:, None].expand_as(feats), feats, REDUCTIONS[reduce_type], include_self=False
    )
    out = out.clamp(min=-3.4e38) if reduce_type == "max" else out  # Where its maximum starts.
    return out, torch.stack([keys // 2**19, keys // 256 % 2048, keys % 256], 1).int()


@on_device
def _backward(feats, coors, reduce_type, grad):
    return gradients(lambda leaf: _scatter(leaf, coors, reduce_type)[0], [feats], grad)[0]


@observed("dynamic_scatter")
class DynamicScatterFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, feats, coors, reduce_type="max"):
        check_floats(feats)
        require(feats.shape[1] <= 2048, f"C is {feats.shape[1]}")
        require(coors.dtype == torch.int32 and coors.shape == (len(feats), 3), "the cells' layout")
        ctx.save_for_backward(feats, coors)
        ctx.reduce_type = reduce_type
        return on_device(_scatter)(feats, coors, reduce_type)

    @staticmethod
    def backward(ctx, grad, _):
        feats, coors = ctx.saved_tensors
        with torch.no_grad():
            return _backward(feats.detach(), coors, ctx.reduce_type, grad.detach()), None, None


dynamic_scatter = DynamicScatterFunction.apply
