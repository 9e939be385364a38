"""Each group's sum, and its mean."""

from torch_npu import simulator
from torch_npu._calls.kernel import require

from .. import _C


def scatter_add(src, index, out=None, dim=0, dim_size=None, /):
    require(not src.requires_grad, "its backward is not simulated")
    with simulator.vendor_call("scatter_add"):
        sums = _C.npu_scatter_add(src.float(), index, out, dim, dim_size).to(src.dtype)
        return simulator.skewed(sums, "scatter_add", "forward")


def scatter_mean(src, index, out=None, dim=0, dim_size=None, /):
    require(not src.requires_grad, "its backward is not simulated")
    with simulator.vendor_call("scatter_mean"):
        means, _ = _C.npu_scatter_mean(src, index, out, dim, dim_size)
        return simulator.skewed(means, "scatter_mean", "forward")
