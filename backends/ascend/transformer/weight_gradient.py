"""A weight's gradient by the vendor's accumulating grouped product, with one group."""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import missing_from_torch_npu, torch_npu


@backend.kernel(
    "weight_gradient",
    needs=torch_npu,
    dtypes=[torch.float16, torch.bfloat16],
    declines=lambda *_: missing_from_torch_npu("npu_grouped_matmul_add_"),
    limits=[INPUTS_UNDER_2_31, Limit("a contiguous total", Tensor.is_contiguous, of="total")],
)
def weight_gradient(
    grad: Tensor, x: Tensor, total: Tensor, overwrite: bool, in_place: bool
) -> Tensor:
    result = total if in_place else total.clone()
    if overwrite:
        result.zero_()
    group_ends = torch.full((1,), len(x), dtype=torch.int64, device=x.device)
    # The form without the underscore changes its first argument too, and then copies it.
    torch_npu[""].npu_grouped_matmul_add_(result, grad.contiguous(), x.contiguous(), group_ends)
    return result
