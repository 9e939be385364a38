"""Casts CPU tensors by the rules of CUDA's autocast, in kernels at its dispatch key.

The installed torch says which ops each autocast takes. The lists here only give the rule, which is
float32 for any other op that CUDA's takes.
"""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.torch_private import (
    autocast_off_everywhere,
    get_autocast_dtype,
    is_autocast_enabled,
    keywords_of_overload,
    ops_with_a_kernel_at,
)
from compat.migration._run._wrapping import Args, Kwargs

_LOWER = """
    _convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell
    addmv addr chain_matmul convolution cudnn_convolution cudnn_convolution_transpose einsum
    gru_cell linalg_multi_dot lstm_cell mv rnn_relu_cell rnn_tanh_cell
"""
_SET_DTYPE = """
    cumprod cumsum linalg_matrix_norm linalg_vector_norm log_softmax prod softmax sum
"""
_PROMOTE = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
"""
# A GPU runs these in cuDNN, whose own op is cast to the lower precision.
_RECURRENT = "gru lstm rnn_relu rnn_tanh"
# A GPU has 16-bit kernels for the ops that start so, and the CPU of some torch has none.
_WIDENED = (
    *("adaptive_avg_pool3d", "adaptive_max_pool3d", "avg_pool3d", "fft_", "fractional_"),
    *("grid_sampler", "max_unpool", "reflection_pad", "replication_pad", "stft", "trace"),
)
# The same holds for these, which the CPU's autocast does not take.
_MISSED_BY_THE_CPU = "fft_hfft2 fft_hfftn fft_ihfft2 fft_ihfftn"

_Rule = Callable[[Any, Args, Kwargs], Any]
_to: Callable[..., Tensor] = Tensor.to
_lock = threading.Lock()
_libraries: list[torch.library.Library] = []  # A library's kernels go when it is collected.


def register_kernels() -> None:
    """Register the kernels, the first time that it is called."""
    with _lock:
        if _libraries:
            return
        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, kernel in _kernels().items():
                library.impl(name, partial(kernel, _op(name)), "AutocastCUDA")
        _libraries.append(library)


def _kernels() -> dict[str, Callable[..., Any]]:
    on_cuda, on_the_cpu = ops_with_a_kernel_at("AutocastCUDA"), ops_with_a_kernel_at("AutocastCPU")
    kernels: dict[str, Callable[..., Any]] = {}
    for name in on_cuda:
        rule = _RULES.get(name.partition(".")[0], _in_float32)
        # Where both take an op with no rule here, they agree, and torch's own kernels are quicker.
        if name not in on_the_cpu or rule is not _in_float32:
            kernels[name] = partial(_follow_rule, rule)
    for name in on_the_cpu - on_cuda:
        kernels[name] = partial(_follow_rule, _widened) if name.startswith(_WIDENED) else _pass_on
    for name in _MISSED_BY_THE_CPU.split():
        kernels[name] = partial(_follow_rule, _widened)
    for name in _RECURRENT.split():
        kernels[f"{name}.input"] = kernels[f"{name}.data"] = partial(_follow_rule, _in_lower)
    return kernels


def _op(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def _follow_rule(rule: _Rule, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_on = is_autocast_enabled("cpu")  # Another library's kernel may have turned only that off.
    with autocast_off_everywhere():
        return rule(op, args, kwargs) if is_on else op(*args, **kwargs)


def _pass_on(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Skip the CPU's cast, and leave autocast on for the ops of which this one is made."""
    if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
        return result
    with autocast_off_everywhere():
        return op(*args, **kwargs)


def _is_eligible(value: Any) -> bool:
    is_floating = isinstance(value, Tensor) and value.is_floating_point()
    return is_floating and value.is_cpu and value.dtype != torch.float64


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast(each, dtype) for each in value]
    return _to(value, dtype) if _is_eligible(value) and value.dtype != dtype else value


def _call_in(dtype: torch.dtype, op: Any, args: Args, kwargs: Kwargs) -> Any:
    options = {key: _cast(value, dtype) for key, value in kwargs.items()}
    return op(*[_cast(arg, dtype) for arg in args], **options)


def _in_lower(op: Any, args: Args, kwargs: Kwargs) -> Any:
    return _call_in(get_autocast_dtype("cuda"), op, args, kwargs)


def _in_float32(op: Any, args: Args, kwargs: Kwargs) -> Any:
    return _call_in(torch.float32, op, args, kwargs)


def _widest(args: Args) -> torch.dtype:
    lower = get_autocast_dtype("cuda")
    return lower if all(arg.dtype == lower for arg in args if _is_eligible(arg)) else torch.float32


def _in_widest(op: Any, args: Args, kwargs: Kwargs) -> Any:
    return _call_in(_widest(args), op, args, kwargs)


def _sample_in_widest(op: Any, args: Args, kwargs: Kwargs) -> Any:
    return _cast(_in_float32(op, args, kwargs), _widest(args))


def _set_dtype(op: Any, args: Args, kwargs: Kwargs) -> Any:
    """Ask for a float32 result, unless the call has asked for a dtype itself."""
    named = dict(zip(keywords_of_overload(op), args, strict=False)) | kwargs
    if _is_eligible(args[0]) and named.get("dtype") is None:
        kwargs = kwargs | {"dtype": torch.float32}
    return op(*args, **kwargs)


def _widened(op: Any, args: Args, kwargs: Kwargs) -> Any:
    """Compute in float32, and round to the dtype that a GPU's kernel gives."""
    dtype = args[0].dtype.to_real()
    if dtype not in (torch.float16, torch.bfloat16):
        return op(*args, **kwargs)
    first = _to(args[0], torch.complex64) if args[0].is_complex() else args[0]
    result = _in_float32(op, (first, *args[1:]), kwargs)
    if isinstance(result, tuple):
        return tuple(_cast(each, dtype) for each in result)
    return _to(result, dtype.to_complex() if result.is_complex() else dtype)


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_LOWER.split(), _in_lower),
    **dict.fromkeys(_SET_DTYPE.split(), _set_dtype),
    **dict.fromkeys(_PROMOTE.split(), _in_widest),
    "grid_sampler": _sample_in_widest,  # The CPU's kernel is in float32.
}
