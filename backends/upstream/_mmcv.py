"""What the kernels over mmcv's extension share. It ignores strides and counts in 32 bits."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat.backends._layout import guarded
from compat.backends.upstream._libraries import mmcv

UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)
LIMITS = "no empty tensor; under 2^31 values in a tensor"


def extension() -> Any:
    return mmcv["_ext"]


def unfit(
    *tensors: Tensor | None, made: int = 0, on_cpu: bool = False, float64: bool = False
) -> Iterator[str]:
    """`made` is the size of the largest tensor that the call makes."""
    given = [tensor for tensor in tensors if tensor is not None]
    yield from unfit_device(given[0].device, on_cpu)
    sizes = [tensor.numel() for tensor in given]
    if min(sizes) == 0:
        yield "a tensor is empty"
    if max(*sizes, made) >= 2**31:
        yield "a tensor is too large for 32-bit offsets"
    if not float64 and any(tensor.dtype == torch.float64 for tensor in given):
        yield "mmcv does part of this in float32"


def unfit_device(device: torch.device, on_cpu: bool) -> Iterator[str]:
    if device.type == "cuda":
        if extension().get_compiling_cuda_version() == "not available":
            yield "this mmcv was built without CUDA"
    elif not on_cpu:
        yield "the library has this kernel for CUDA alone"


def unfit_atomic_sums() -> Iterator[str]:
    if torch.are_deterministic_algorithms_enabled():
        yield "mmcv's sums are not deterministic"


def unfit_launch(batch: int, threads: int = 0) -> Iterator[str]:
    """For kernels with a row of blocks for each sample, which lose their place in a second pass."""
    if batch > 65_535 or threads > 2**20:
        yield "the batch or its points are too many for one launch"


def packed(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


def differentiable(
    forward: Callable[..., Tensor], backward: Callable[..., Sequence[Tensor]], *inputs: Tensor
) -> Tensor:
    """`forward(*inputs)`, whose gradients are `backward(grad, *inputs)`. All are contiguous."""
    tensors = map(Tensor.contiguous, inputs)
    return guarded(_Pair.apply(forward, backward, *tensors))  # type: ignore[no-untyped-call]


class _Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, *inputs: Tensor) -> Any:
        ctx.gradients = backward
        ctx.save_for_backward(*inputs)
        return forward(*inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        with torch.autocast(grad.device.type, enabled=False):
            return None, None, *ctx.gradients(grad.contiguous(), *ctx.saved_tensors)
