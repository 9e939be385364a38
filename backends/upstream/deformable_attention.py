from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat.backends._layout import guarded
from compat.backends._precision import working_dtype
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv, unfit_for_cuda_kernel


def _declines(value: Tensor, *others: Tensor) -> Iterator[str]:
    yield from unfit_for_cuda_kernel(value, *others)
    if mmcv["_ext"].get_compiling_cuda_version() == "not available":
        yield "this mmcv was built without CUDA"
    if value.shape[0] * others[-1].shape[1] * value.shape[2] * value.shape[3] >= 2**31:
        yield "the output is too large for 32-bit offsets"
    if torch.are_deterministic_algorithms_enabled():
        yield "mmcv's backward is not deterministic"


@backend.kernel(
    "deformable_attention", declines=_declines, needs=mmcv, limits="under 2^31 values in a tensor"
)
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    # In 16 bits mmcv would round the locations, and every partial sum.
    wide = working_dtype(value.dtype)
    tensors = value.to(wide), shapes.long(), starts.long(), locations.to(wide), weights.to(wide)
    output: Tensor = _Attention.apply(*map(Tensor.contiguous, tensors))  # type: ignore[no-untyped-call]
    return guarded(output).to(value.dtype)


class _Attention(torch.autograd.Function):
    """`im2col_step` must divide the batch, so it is the batch."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Any:
        ctx.save_for_backward(*tensors)
        return mmcv["_ext"].ms_deform_attn_forward(*tensors, im2col_step=len(tensors[0]))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        value, _, _, locations, weights = tensors = ctx.saved_tensors
        grads = [torch.zeros_like(tensor) for tensor in (value, locations, weights)]
        backward = mmcv["_ext"].ms_deform_attn_backward
        backward(*tensors, grad.contiguous(), *grads, im2col_step=len(value))
        return grads[0], None, None, grads[1], grads[2]
