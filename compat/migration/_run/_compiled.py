"""Makes `torch.compile` give the answers of eager code in a program that runs on the CPU."""

import sys
from collections.abc import Iterator
from functools import reduce
from types import CodeType, FunctionType
from typing import Any

import torch

from compat._base import torch_private
from compat.migration._install._after_import import after_import
from compat.migration._run import _wrapping
from compat.migration._run._autocast import meant_device_type
from compat.migration._run._surface._names import is_a_stand_in

_QUESTIONS = """
    cuda.current_device cuda.device_count cuda.get_device_capability cuda.get_device_name
    cuda.is_available cuda.is_bf16_supported cuda.is_current_stream_capturing cuda.is_initialized
    accelerator.current_accelerator accelerator.current_device_index accelerator.device_count
    accelerator.is_available npu.is_available get_autocast_dtype is_autocast_enabled
    cuda.empty_cache cuda.synchronize cuda.nvtx.mark cuda.nvtx.range_pop cuda.nvtx.range_push
    accelerator.synchronize cuda.get_device_properties
"""
# The functions from outside this package that its wrappers call.
_HELPERS = (
    torch_private.context_device,
    torch_private.convert_tensors,
    torch_private.is_recording_a_graph,
    torch_private.plain_storage,
    torch_private.send_every_tensor_through_cuda_autocast,
)


def prepare_the_compiler(device: str) -> None:
    """Adapt dynamo, as soon as anything has imported it. A real GPU needs less than a CPU."""
    adapt = _adapt_dynamo if device == "cpu" else torch_private.keep_autocasts_state_constant
    after_import("torch._dynamo", adapt)


def _adapt_dynamo() -> None:
    torch_private.keep_autocasts_state_constant()
    # Dynamo's own handling of streams and devices needs torch's real ones.
    torch_private.break_the_graph_at(is_a_stand_in)
    torch_private.intercept_traced_calls(_is_a_question, _ask_from)
    torch_private.choose_traced_autocasts_device(meant_device_type)
    torch_private.trace_alike(_wrapping.originals)
    for member in vars(torch.Tensor).values():
        if isinstance(member, FunctionType) and _is_ours(member):
            torch_private.never_trace_into(member)
            vars(member)["__objclass__"] = torch.Tensor  # An older dynamo takes it for granted.
    for code in _our_code():
        torch_private.never_compile_alone(code)
    # On disk, a graph that was compiled without compat has the same key and another meaning.
    torch.compiler.config.cache_key_tag += "+compat-cpu"


def _is_a_question(function: Any) -> bool:
    """Tell whether a function only asks about the GPU or does nothing, and so is a constant."""
    paths = (name.split(".") for name in _QUESTIONS.split())
    return any(function is reduce(_attribute_or_none, path, torch) for path in paths)


def _attribute_or_none(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def _ask_from(file: str, namespace: dict[str, Any], question: Any) -> Any:
    """Return the answer that the traced code would get, since it depends on who asks."""
    return eval(compile("question()", file, "eval"), namespace, {"question": question})


def _our_code() -> Iterator[CodeType]:
    """Yield the code of this package's functions, which need real tensors and their real caller."""
    modules = [
        module for name, module in sys.modules.copy().items() if name.startswith(__package__)
    ]
    for value in [value for module in modules for value in vars(module).values()]:
        for member in vars(value).values() if isinstance(value, type) else [value]:
            if isinstance(member, FunctionType) and _is_ours(member):
                yield from _with_inner_code(member.__code__)
    for helper in _HELPERS:
        yield helper.__code__


def _is_ours(function: FunctionType) -> bool:
    return bool(function.__globals__.get("__name__", "").startswith(__package__))


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)
