"""Each group's sum and mean of rows, which atomic additions make in no fixed order."""

import torch
from torch_npu._calls.kernel import on_device, require

from ..ops._checks import check_floats


def _sums(src, indices, out, dim, dim_size):
    check_floats(src, on_950=True)
    require(out is None and dim == 0 and src.dim() == 2, "not simulated")
    require(src.shape[1] > 1, "the kernels for one channel are not simulated")
    require(indices.dtype == torch.int32 and indices.shape == (len(src),), "indices' layout")
    count = int(indices.max()) + 1 if dim_size is None else dim_size
    require(indices.min() >= 0 and indices.max() < count, "a stray index writes outside the result")
    return src.new_zeros(count, src.shape[1]).index_add(0, indices.flip(0), src.flip(0))


@on_device
def npu_scatter_add(src, indices, out, dim, dim_size):
    return _sums(src, indices, out, dim, dim_size)


@on_device
def npu_scatter_mean(src, indices, out, dim, dim_size):
    """It counts in float32, and multiplies by the reciprocal of each count that is not 0."""
    sums = _sums(src, indices, out, dim, dim_size)
    counts = indices.bincount(minlength=len(sums)).clamp(max=2**24).float()
    return sums * counts.clamp(min=1).reciprocal()[:, None], counts
