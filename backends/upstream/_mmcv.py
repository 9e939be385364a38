"""What the kernels over mmcv's extension share. It ignores strides and counts in 32 bits."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv_launch import extension, on_a_gpu

UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)
LIMITS = "no empty tensor; under 2^31 values in a tensor"


def unfit(
    *tensors: Tensor | None,
    made: int = 0,
    on_cpu: bool = False,
    on_npu: str = "",
    float64: bool = False,
) -> Iterator[str]:
    """`made` is the size of the largest tensor that the call makes.

    `on_npu` names the function that an NPU build must hold: the later one of a pair.
    """
    given = [tensor for tensor in tensors if tensor is not None]
    yield from _unfit_device(given[0], on_cpu, on_npu)
    sizes = [tensor.numel() for tensor in given]
    if min(sizes) == 0:
        yield "a tensor is empty"
    if max(*sizes, made) >= 2**31:
        yield "a tensor is too large for 32-bit offsets"
    if not float64 and any(tensor.dtype == torch.float64 for tensor in given):
        yield "mmcv does part of this in float32"


def _unfit_device(tensor: Tensor, on_cpu: bool, on_npu: str) -> Iterator[str]:
    device = tensor.device
    if on_a_gpu(tensor):
        if mmcv["_ext"].get_compiling_cuda_version() == "not available":
            yield "this mmcv was built without CUDA"
    elif device.type == "npu" and on_npu:
        if not built_with(on_npu):
            yield f"this mmcv was built without {on_npu}"
        if device.index not in (None, torch.npu.current_device()):  # type: ignore[attr-defined]
            yield "mmcv launches on the current NPU, and the tensors are on another"
    elif not (on_cpu and device.type == "cpu"):
        yield f"mmcv has no kernel that we use for this on {device.type}"


@outside_the_graph
def built_with(function: str) -> bool:
    """mmcv cannot be asked which kernels it has, and its version does not tell: the binary does."""
    return function.encode() in _npu_functions(mmcv["_ext"].__file__)


@cache
def _npu_functions(binary: str) -> frozenset[bytes]:
    contents = Path(binary).read_bytes()
    return frozenset(
        re.findall(rb"_Z\d+([a-z_]+_npu)", contents) + re.findall(rb"aclnn\w+", contents)
    )


def lacking(function: str) -> Iterator[str]:
    """For the functions that came with mmcv 2.0."""
    if not hasattr(mmcv["_ext"], function):
        yield f"this mmcv is too old to have {function}"


def unfit_atomic_sums() -> Iterator[str]:
    if torch.are_deterministic_algorithms_enabled():
        yield "mmcv's sums are not deterministic"


def unfit_launch(batch: int, threads: int = 0) -> Iterator[str]:
    """For kernels with a row of blocks for each sample, which lose their place in a second pass."""
    if batch > 65_535 or threads > 2**20:
        yield "the batch or its points are too many for one launch"


def packed(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


def unwritten(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Room for a result of which the CUDA kernel writes every value."""
    return like.new_empty(shape) if on_a_gpu(like) else like.new_zeros(shape)


def largest_magnitude(tensor: Tensor) -> float:
    """Waits for the device. A NaN among the values gives NaN."""
    return float(torch.linalg.vector_norm(tensor.detach(), torch.inf))


def linear(
    name: str,
    x: Tensor,
    tables: Sequence[Tensor],
    shape: Sequence[int],
    *,
    writes_all: bool = True,
    **options: Any,
) -> Tensor:
    """Runs `name_forward(x, *tables, output)`, whose gradient `name_backward` adds up likewise."""

    def forward(wide: Tensor) -> Tensor:
        output = unwritten(wide, shape) if writes_all else wide.new_zeros(shape)
        getattr(extension, f"{name}_forward")(wide, *tables, output, **options)
        return output

    def backward(grad: Tensor) -> list[Tensor]:
        total = grad.new_zeros(given_shape)
        getattr(extension, f"{name}_backward")(grad, *tables, total, **options)
        return [total]

    given_shape = x.shape
    return differentiable(forward, backward, x.float(), keeps_inputs=False).to(x.dtype)
