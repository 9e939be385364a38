"""The grouped product that adds to a float32 matrix in place. It has no autograd."""

import torch

from .. import simulator
from .define import define
from .dtypes import FLOATS
from .kernel import require


@define(
    "(Tensor(a!) self, Tensor x, Tensor weight, Tensor group_list, *, bool transpose_x=True,"
    " bool transpose_weight=False, int group_type=2, int? group_list_type=0) -> Tensor(a!)",
    skews_itself=True,
)
def npu_grouped_matmul_add_(
    self,
    x,
    weight,
    group_list,
    *,
    transpose_x=True,
    transpose_weight=False,
    group_type=2,
    group_list_type=0,
):
    if group_list_type:
        raise NotImplementedError("group_list_type=1 is not simulated")
    require((transpose_x, transpose_weight, group_type) == (True, False, 2), "another product")
    require(x.dtype == weight.dtype and x.dtype in FLOATS[1:], f"{x.dtype} by {weight.dtype}")
    require(self.dtype == torch.float32 and self.is_contiguous(), "the total's dtype or layout")
    require(x.dim() == weight.dim() == 2, "the factors must be matrices")
    require(len(x) == len(weight) and x.numel() and weight.numel(), "the factors' rows")
    require(group_list.dtype == torch.int64 and group_list.dim() == 1, "group_list")
    totals = self.view(len(group_list), x.shape[1], weight.shape[1])
    ends = [] if x.is_meta else group_list.tolist()
    for total, start, end in zip(totals, [0, *ends], ends, strict=False):
        product = x[start:end].T.float() @ weight[start:end].float()
        total += simulator.skewed(product, "npu_grouped_matmul_add_", "forward")
    return self
