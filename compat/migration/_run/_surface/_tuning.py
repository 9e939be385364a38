"""Stands in for the profilers and the switches of a GPU's kernels, which change no result here."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from compat._base.torch_private import keep_plain_attention_on
from compat.migration._run._surface._names import advise, keep, refuse, returning, stand_in
from compat.migration._run._wrapping import Args, Kwargs, change_arguments

_TUNING_SWITCHES = """
    enable record_untuned_enable set_filename set_max_tuning_duration set_max_tuning_iterations
    set_numerical_check_tolerances set_rotating_buffer_size tuning_enable write_file_on_exit
"""
_CUDA_SWITCHES = """
    SDPAParams allow_fp16_bf16_reduction_math_sdp
    can_use_efficient_attention can_use_flash_attention cuBLASModule cuFFTPlanCache
    cuFFTPlanCacheAttrContextProp cuFFTPlanCacheManager cudnn_sdp_enabled enable_cudnn_sdp
    enable_flash_sdp enable_math_sdp enable_mem_efficient_sdp flash_sdp_enabled
    fp16_bf16_reduction_math_sdp_allowed is_built is_ck_sdpa_available is_flash_attention_available
    math_sdp_enabled mem_efficient_sdp_enabled sdp_kernel
"""
_CUDNN_SWITCHES = "flags is_acceptable is_available set_flags version"
_HOST_AND_GPU = (ProfilerActivity.CPU, ProfilerActivity.CUDA)
_range_numbers = count(1)


class _PlanCache:
    """Stands for cuFFT's caches of plans, of every GPU and of each."""

    size = max_size = 0

    def __getitem__(self, device: Any) -> "_PlanCache":
        return self

    def clear(self) -> None:
        pass


class _Runtime:
    """Stands for CUDA's runtime, of which programs mostly use the profiler's two switches."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in ("cudaProfilerStart", "cudaProfilerStop"):
            refuse(f"torch.cuda.cudart().{name}")
        return lambda: 0


@contextmanager
def _no_range(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def _profile_the_cpu(args: Args, kwargs: Kwargs) -> Args:
    """Record the CPU where the GPU was asked for, since the GPU's work is done there."""
    if (asked := kwargs.get("activities")) is not None:
        others = [each for each in asked if each not in _HOST_AND_GPU]
        kwargs["activities"] = [ProfilerActivity.CPU, *others]
    return args


def _switched_off(args: Args, kwargs: Kwargs) -> Args:
    kwargs["enabled"] = False
    return args[:1]


def stand_in_for_profilers() -> None:
    """Let NVTX and CUDA's profiler do nothing, and have torch's own record the CPU."""
    stand_in(
        torch.cuda.nvtx,
        range=lambda msg, *args, **kwargs: _no_range(),
        range_start=lambda msg: next(_range_numbers),
        **returning(None, "mark range_end"),
        **returning(0, "range_pop range_push"),
    )
    stand_in(torch.cuda.profiler, profile=lambda: _no_range(), **returning(None, "init start stop"))
    stand_in(torch.cuda, **returning(_Runtime(), "cudart"), **returning(None, "check_error"))
    change_arguments(torch.profiler.profile, "__init__", _profile_the_cpu)
    change_arguments(torch.autograd.profiler.emit_nvtx, "__init__", _switched_off)


def stand_in_for_switches() -> None:
    """Let a program choose among a GPU's kernels, to no effect."""
    stand_in(
        torch.cuda.tunable,
        **returning(None, _TUNING_SWITCHES),
        **returning(False, "is_enabled record_untuned_is_enabled tuning_is_enabled"),
    )
    advise("Skip it unless `torch.cuda.tunable.is_enabled()`.", "torch.cuda.tunable")
    # In some builds for CUDA, this asks the driver before it looks at the tensors.
    stand_in(torch.backends.cuda, **returning(False, "can_use_cudnn_attention"))
    keep("torch.backends.cuda", _CUDA_SWITCHES)
    keep("torch.backends.cudnn", _CUDNN_SWITCHES)
    for name in ("preferred_blas_library", "preferred_linalg_library"):
        stand_in(torch.backends.cuda, **returning(getattr(torch.backends.cuda, name)(), name))
    vars(torch.backends.cuda)["cufft_plan_cache"] = _PlanCache()
    # A program may allow only kernels of attention that the CPU lacks.
    keep_plain_attention_on()
