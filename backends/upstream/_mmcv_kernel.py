"""Registers a kernel over mmcv's extension, with what every such kernel needs of a call."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from inspect import signature
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat.backends import Limit
from compat.backends._shared.vendor_limits import INPUTS_UNDER_2_31, NO_EMPTY_TENSOR, under_2_31
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv_launch import on_a_gpu

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Most of mmcv's kernels do part of their work in float32, whatever they are given.
_UP_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float32)
MOST_LAUNCH_ROWS = 65_535


def mmcv_kernel(
    op: str,
    *,
    on_cpu: bool = False,
    on_npu: str = "",
    new_function: str = "",
    declines: Callable[..., Iterable[str]] | None = None,
    dtypes: Sequence[torch.dtype] | None = _UP_TO_FLOAT32,
    inputs: str = "",
    values_made: Callable[..., int] | None = None,
    limits: Sequence[Limit] = (),
    **others: Any,
) -> Callable[[_Function], _Function]:
    """Return a decorator that registers its function as the kernel for `op` over mmcv.

    Each such kernel takes a GPU's tensors, none of them empty, and counts their values in 32 bits.

    Args:
        op: The op's name.
        on_cpu: Whether it takes a CPU's tensors too.
        on_npu: The function that an NPU build must hold, the later one of a forward and a
            backward. Without it, the kernel takes no NPU's tensors.
        new_function: A function that the extension must have, and that came with mmcv 2.0.
        declines: Yields further reasons that lie in torch's modes.
        dtypes: The floating dtypes that it takes. `None` means any.
        inputs: The names of the tensors that reach mmcv, with spaces between them, if not all do.
        values_made: Returns the size of the largest tensor that the call makes. It is given the
            op's arguments that it names.
        limits: Its further limits, which are tested after the common ones.
        **others: Further arguments of `Backend.kernel`.
    """

    def all_declines(first: Tensor, *rest: Any) -> Iterator[str]:
        yield from _missing_from_the_build(first, on_npu, new_function)
        if declines is not None:
            yield from declines(first, *rest)

    common = [
        _device_limit(on_cpu, bool(on_npu)),
        replace(NO_EMPTY_TENSOR, of=inputs),
        replace(INPUTS_UNDER_2_31, of=inputs),
    ]
    if values_made is not None:
        common.append(under_2_31("values in a tensor", values_made))
    return backend.kernel(
        op, needs=mmcv, declines=all_declines, dtypes=dtypes, limits=[*common, *limits], **others
    )


def declines_if_deterministic(*_: Any) -> Iterator[str]:
    """Yield the reason why a kernel that sums with atomics cannot run in deterministic mode."""
    if torch.are_deterministic_algorithms_enabled():
        yield "mmcv's sums are not deterministic"


def launch_limit(rows: str, threads: str, sizes: Callable[..., tuple[int, int]]) -> Limit:
    """Return the limit of a kernel that has a row of blocks for each sample, channel or box.

    A grid has at most 65,535 rows. Past 2^20 threads in a row the kernel would make a second pass,
    in which it loses its place.

    Args:
        rows: What each row is for, as a plural noun.
        threads: What each thread of a row is for, likewise.
        sizes: Returns the two counts. It is given the op's arguments that it names.
    """

    def holds(*args: Any) -> bool:
        row_count, thread_count = sizes(*args)
        return row_count <= MOST_LAUNCH_ROWS and thread_count <= 2**20

    text = f"up to {MOST_LAUNCH_ROWS:,} {rows}, and 2^20 {threads}"
    return Limit(text, holds, of=" ".join(signature(sizes).parameters))


def _device_limit(on_cpu: bool, on_npu: bool) -> Limit:
    def holds(*tensors: Tensor) -> bool:
        device = tensors[0].device
        if on_npu and device.type == "npu":  # mmcv launches on the current one.
            return device.index in (None, torch.npu.current_device())  # type: ignore[attr-defined]
        return on_a_gpu(tensors[0]) or (on_cpu and device.type == "cpu")

    if on_npu:
        return Limit(f"{'a GPU, a CPU' if on_cpu else 'a GPU'} or the current NPU", holds)
    return Limit("a GPU or a CPU" if on_cpu else "a GPU", holds)


def _missing_from_the_build(first: Tensor, on_npu: str, new_function: str) -> Iterator[str]:
    if on_a_gpu(first):
        if mmcv["_ext"].get_compiling_cuda_version() == "not available":
            yield "this mmcv was built without CUDA"
    elif first.device.type == "npu" and on_npu and not built_with(on_npu):
        yield f"this mmcv was built without {on_npu}"
    if new_function and not hasattr(mmcv["_ext"], new_function):
        yield f"this mmcv is too old to have {new_function}"


@outside_the_graph
def built_with(function: str) -> bool:
    """Tell whether mmcv's binary holds an NPU function, which its version does not show."""
    return function.encode() in _npu_functions(mmcv["_ext"].__file__)


@cache
def _npu_functions(binary: str) -> frozenset[bytes]:
    contents = Path(binary).read_bytes()
    return frozenset(
        re.findall(rb"_Z\d+([a-z_]+_npu)", contents) + re.findall(rb"aclnn\w+", contents)
    )
