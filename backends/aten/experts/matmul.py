"""The grouped products on a GPU: torch's single kernel where it fits, or cuBLAS for each expert."""

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat._base.torch_private import GROUPED_MM_IS_RECENT, grouped_mm
from compat.backends._shared.attention import flash
from compat.backends._shared.experts.groups import Groups, Matrices
from compat.backends._shared.experts.matmul import gradient_by_expert, product_by_expert
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31
from compat.backends.aten import backend

_ALIGNMENT = 8  # Rows of bfloat16 must start at multiples of 16 bytes.
_MOST_EXPERTS = 1023
# The kernel needs the weights in one tensor. To copy a larger one takes longer than a launch does.
_LARGEST_STACKED = 2**23
_NOTE = "one kernel for bfloat16 on Hopper and Blackwell, from torch 2.9"


@outside_the_graph
def has_grouped_kernel(device: torch.device) -> bool:
    """Tell whether torch has the single kernel here. Elsewhere its op waits, and then loops."""
    if not (GROUPED_MM_IS_RECENT and flash.runs_on(device)):
        return False
    return torch.cuda.get_device_capability(device)[0] in (9, 10)


def _fits(x: Tensor, outputs: int, groups: Groups) -> bool:
    is_aligned = all(size and not size % _ALIGNMENT for size in (x.shape[1], outputs))
    is_few = 1 < len(groups.sizes) <= _MOST_EXPERTS
    return x.dtype == torch.bfloat16 and is_aligned and is_few and has_grouped_kernel(x.device)


@backend.kernel("grouped_matmul", limits=[INPUTS_UNDER_2_31], note=_NOTE)
def grouped_matmul(x: Tensor, weights: Matrices, groups: Groups, bias: Tensor | None) -> Tensor:
    if not _fits(x, weights.outputs, groups) or weights.tensors[0].numel() > _LARGEST_STACKED:
        return product_by_expert(x, weights, groups, bias)
    y = grouped_mm(_aligned(x), weights.stacked_factors(), groups.ends(x.device, torch.int32))
    return y if bias is None else y.add_(bias.index_select(0, groups.owners(x.device)))


@backend.kernel("grouped_weight_gradient", limits=[INPUTS_UNDER_2_31], note=_NOTE)
def grouped_weight_gradient(x: Tensor, grad: Tensor, groups: Groups, dtype: torch.dtype) -> Tensor:
    if dtype != x.dtype or not _fits(x, grad.shape[1], groups):
        return gradient_by_expert(x, grad, groups, dtype)
    result = grouped_mm(_aligned(grad).T, _aligned(x), groups.ends(x.device, torch.int32))
    # On Blackwell the kernel leaves an expert without rows unwritten.
    if idle := [expert for expert, size in enumerate(groups.sizes) if not size]:
        result.index_fill_(0, torch.tensor(idle, device="cpu").to(x.device, non_blocking=True), 0)
    return result


def _aligned(matrix: Tensor) -> Tensor:
    """Return the matrix with plain strides, even along an axis of size 1, at an aligned address."""
    flat = matrix.contiguous().view(-1)
    return (flat.clone() if flat.storage_offset() % _ALIGNMENT else flat).view(matrix.shape)
