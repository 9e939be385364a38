"""What the kernels over mmcv's extension share. It ignores strides and counts in 32 bits."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from compat.backends._library import outside_the_graph
from compat.backends._paired import differentiable
from compat.backends.upstream._libraries import mmcv

UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)
LIMITS = "no empty tensor; under 2^31 values in a tensor"


def extension() -> Any:
    return mmcv["_ext"]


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
    yield from unfit_device(given[0].device, on_cpu, on_npu)
    sizes = [tensor.numel() for tensor in given]
    if min(sizes) == 0:
        yield "a tensor is empty"
    if max(*sizes, made) >= 2**31:
        yield "a tensor is too large for 32-bit offsets"
    if not float64 and any(tensor.dtype == torch.float64 for tensor in given):
        yield "mmcv does part of this in float32"


def unfit_device(device: torch.device, on_cpu: bool, on_npu: str) -> Iterator[str]:
    if device.type == "cuda":
        if extension().get_compiling_cuda_version() == "not available":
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
    return function.encode() in _npu_functions(extension().__file__)


@cache
def _npu_functions(binary: str) -> frozenset[bytes]:
    contents = Path(binary).read_bytes()
    return frozenset(
        re.findall(rb"_Z\d+([a-z_]+_npu)", contents) + re.findall(rb"aclnn\w+", contents)
    )


def unfit_atomic_sums() -> Iterator[str]:
    if torch.are_deterministic_algorithms_enabled():
        yield "mmcv's sums are not deterministic"


def unfit_launch(batch: int, threads: int = 0) -> Iterator[str]:
    """For kernels with a row of blocks for each sample, which lose their place in a second pass."""
    if batch > 65_535 or threads > 2**20:
        yield "the batch or its points are too many for one launch"


def packed(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


def linear(
    name: str, x: Tensor, tables: Sequence[Tensor], shape: Sequence[int], **options: Any
) -> Tensor:
    """For `name_forward(x, *tables, output)` and `name_backward(grad, *tables, sum)`."""

    def filled(direction: str, given: Tensor, size: Sequence[int]) -> Tensor:
        result = given.new_zeros(size)
        getattr(extension(), f"{name}_{direction}")(given, *tables, result, **options)
        return result

    return differentiable(
        lambda wide: filled("forward", wide, shape),
        lambda grad, wide: [filled("backward", grad, wide.shape)],
        x.float(),
    ).to(x.dtype)
