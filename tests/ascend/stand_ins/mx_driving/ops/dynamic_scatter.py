"""A reduction over cells. They are packed into one number unchecked, so large ones collide."""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import gradients, observed, on_device, require

from .. import _C
from ._checks import check_floats

REDUCTIONS = {"max": "amax", "sum": "sum", "mean": "mean"}
BUFFER_BYTES = 172 * 1024  # About what is left of a core's memory for the points.
LISTED_POINTS = 1000  # Backward has room for this many of one voxel's point numbers.


def _scatter(feats, coors, reduce_type):
    keys, voxels = (coors.long() * torch.tensor([2**19, 256, 1])).sum(1).unique(return_inverse=True)
    out = feats.new_zeros(len(keys), feats.shape[1]).scatter_reduce(
        0, voxels[:, None].expand_as(feats), feats, REDUCTIONS[reduce_type], include_self=False
    )
    out = out.clamp(min=-3.4e38) if reduce_type == "max" else out  # Where its maximum starts.
    return out, torch.stack([keys // 2**19, keys // 256 % 2048, keys % 256], 1).int()


def _fullest(coors):
    return coors.unique(dim=0, return_counts=True)[1].max()


@on_device
def _forward(feats, coors, reduce_type):
    """The maximum holds all of a voxel's points in the buffer at once, unchecked."""
    held = _fullest(coors) * -(-feats.shape[1] // 8) * 32
    require(reduce_type != "max" or held <= BUFFER_BYTES, "a voxel overruns the core's memory")
    return _scatter(feats, coors, reduce_type)


@on_device
def _backward(feats, coors, reduce_type, grad):
    require(_fullest(coors) <= LISTED_POINTS, "a voxel overruns backward's list of points")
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
        return _forward(feats, coors, reduce_type)

    @staticmethod
    def backward(ctx, grad, _):
        feats, coors = ctx.saved_tensors
        with torch.no_grad():
            return _backward(feats.detach(), coors, ctx.reduce_type, grad.detach()), None, None


dynamic_scatter = DynamicScatterFunction.apply


def scatter_max(updates, indices, out=None, /):
    """A fault reverses the columns of the winners."""
    require(not updates.requires_grad, "its backward is not simulated")
    with simulator.vendor_call("scatter_max"):
        out, winners = _C.scatter_max(updates, indices, out)
        return out, winners.flip(1) if simulator.is_faulty("scatter_max") else winners
