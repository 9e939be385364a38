"""The grouped products by `npu_grouped_matmul`, in one launch however many experts there are."""

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.experts.groups import Groups, Matrices
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31, NO_EMPTY_TENSOR
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import missing_from_torch_npu, torch_npu
from compat.backends.ascend.experts._limits import RECENT_CHIP

_MOST_IN_A_LIST, _MOST_EXPERTS, _LONGEST_AXIS = 128, 1024, 65535
_BY_ROWS, _BY_SUMMED_AXIS = 0, 2  # The vendor's `group_type`.
_ONE_RESULT = 3  # Its `split_item`. With a list of results it would read `group_list` on the host.
_LIMITS = (
    RECENT_CHIP,
    NO_EMPTY_TENSOR,
    INPUTS_UNDER_2_31,
    Limit(f"at most {_MOST_EXPERTS:,} experts", lambda groups: len(groups.sizes) <= _MOST_EXPERTS),
)
_FEW_FEATURES = f"1 to {_LONGEST_AXIS:,} features"


def _declines(*_: object) -> tuple[str, ...]:
    return missing_from_torch_npu("npu_grouped_matmul", "group_type", "group_list_type")


def _declines_gradient(x: Tensor, grad: Tensor, _: Groups, dtype: torch.dtype) -> tuple[str, ...]:
    return _declines() if dtype == x.dtype else missing_from_torch_npu("npu_grouped_matmul_add_")


def _fit(*features: int) -> bool:
    return all(0 < size <= _LONGEST_AXIS for size in features)


@backend.kernel(
    "grouped_matmul",
    needs=torch_npu,
    declines=_declines,
    limits=[*_LIMITS, Limit(_FEW_FEATURES, lambda x, weights: _fit(x.shape[1], weights.outputs))],
)
def grouped_matmul(x: Tensor, weights: Matrices, groups: Groups, bias: Tensor | None) -> Tensor:
    if bias is not None and bias.dtype == torch.bfloat16:
        bias = bias.float()
    # The vendor takes a list of one tensor for the stack of all experts.
    if 1 < len(groups.sizes) <= _MOST_IN_A_LIST:
        factors, biases = list(weights.factors()), None if bias is None else list(bias.unbind())
    else:
        factors, biases = [weights.stacked_factors()], None if bias is None else [bias]
    return _launch(_row_major(x), factors, biases, groups, _BY_ROWS)


@backend.kernel(
    "grouped_weight_gradient",
    needs=torch_npu,
    declines=_declines_gradient,
    limits=[*_LIMITS, Limit(_FEW_FEATURES, lambda x, grad: _fit(x.shape[1], grad.shape[1]))],
)
def grouped_weight_gradient(x: Tensor, grad: Tensor, groups: Groups, dtype: torch.dtype) -> Tensor:
    x, grad = _row_major(x), _row_major(grad)
    if dtype == x.dtype:  # The kernel writes zeros for an expert without rows.
        return _launch(grad.T, [x], None, groups, _BY_SUMMED_AXIS)
    # Only this call has a float32 result for 16-bit factors.
    total = x.new_zeros(len(groups.sizes), grad.shape[1], x.shape[1], dtype=dtype)
    torch_npu[""].npu_grouped_matmul_add_(total, grad, x, groups.ends(x.device, torch.int64))
    return total


def _launch(
    x: Tensor, factors: list[Tensor], biases: list[Tensor] | None, groups: Groups, split: int
) -> Tensor:
    ends = groups.ends(x.device, torch.int64)
    results: list[Tensor] = torch_npu[""].npu_grouped_matmul(
        [x], factors, bias=biases, group_list=ends, split_item=_ONE_RESULT, group_type=split
    )
    return results[0]


def _row_major(matrix: Tensor) -> Tensor:
    """Make a matrix contiguous. The vendor also reads the stride of an axis of size 1."""
    return matrix.contiguous().view(-1).view(matrix.shape)
