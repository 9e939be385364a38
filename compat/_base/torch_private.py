"""Every private name of torch that compat uses, so that a new torch is mended in one place.

`tests/base/test_torch_private.py` holds each to what is said of it here. Plain aliases cost no
call, and dynamo knows them as it knows the originals.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad, profiler
from torch.jit._builtins import _find_builtin, _register_builtin
from torch.utils import _pytree
from torch.utils._device import DeviceContext as DeviceContext
from torch.utils._device import _device_constructors

# Nested containers.
key_text = _pytree.keystr
tree_leaves = _pytree.tree_leaves
tree_leaves_with_path = _pytree.tree_leaves_with_path
tree_map = _pytree.tree_map
tree_map_only = _pytree.tree_map_only

# mx_driving and torch_npu wrap the public forms of these, which breaks compiled graphs.
Generator = torch._C.Generator
get_autocast_dtype = torch._C.get_autocast_dtype
is_autocast_enabled = torch._C.is_autocast_enabled

autocast_off_everywhere = torch._C._DisableAutocast
has_storage = torch._C._has_storage
is_jit_tracing = torch._C._is_tracing
is_under_torch_func = torch._C._are_functorch_transforms_active
is_zero_tensor = Tensor._is_zerotensor


def unwrapped(name: str) -> Any:
    """Return the C++ function that `torch.<name>` is until another library wraps it."""
    return getattr(torch._C, name)


def is_transformed() -> bool:
    """Tell whether `torch.func` or forward-mode AD is at work."""
    return is_under_torch_func() or forward_ad._current_level >= 0


def is_watched() -> bool:
    """Tell whether a mode or `torch.jit.trace` expects to see every op."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or is_jit_tracing()
    )


def is_profiling() -> bool:
    """Tell whether torch's profiler is recording."""
    return profiler._is_profiler_enabled


def _any_leaf_requires_grad(*args: Any) -> bool:
    return any(getattr(leaf, "requires_grad", False) for leaf in tree_leaves(args))


# It looks into lists too. Torch 2.6 lacks the quick one.
any_requires_grad = getattr(torch._C, "_any_requires_grad", _any_leaf_requires_grad)


def write_count(tensor: Tensor) -> int:
    """Return a number that rises with each write in place. An inference tensor has none."""
    return tensor._version


def is_in_backward() -> bool:
    """Tell whether autograd's engine is running this code."""
    return bool(torch._C._current_graph_task_id() != -1)


def after_backward(callback: Callable[[], None]) -> None:
    """Have the running backward pass call `callback` when it ends."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def next_node_number() -> int:
    """Return the number that autograd will give to this thread's next node."""
    return int(torch._C._autograd._get_sequence_nr())


def running_node_number() -> int | None:
    """Return the number of the node whose backward is running, or `None` outside one."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def is_dynamo_loaded() -> bool:
    """Tell whether anything has imported `torch.compile`'s tracer, which takes a second."""
    return "torch._dynamo" in sys.modules


def mark_result_as_constant(function: Callable[..., Any]) -> None:
    """Do what `torch.compiler.assume_constant_result` does, without importing dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]


def raw_cuda_stream(index: int) -> int:
    """Return the handle of a GPU's current stream, without making a `torch.cuda.Stream`."""
    return torch._C._cuda_getCurrentRawStream(index)


def let_torchscript_see_through(wrapper: Callable[..., Any], original: Callable[..., Any]) -> None:
    """Have TorchScript compile `wrapper` as the built-in that it wraps, if it wraps one."""
    if name := _find_builtin(original):
        _register_builtin(wrapper, name)


def remember_the_factories() -> None:
    """Fix the set of functions that `with torch.device(...)` knows, before any is wrapped."""
    _device_constructors()


def allow_on_lazy_parameters(method: Callable[..., Any]) -> None:
    """Let an uninitialised parameter take `method`. It allows only those that it knows."""
    vars(nn.parameter)["UninitializedTensorMixin"]._allowed_methods.append(method)


def check_norm_input(norm: nn.Module, x: Tensor) -> None:
    """Raise the error of one of torch's batch norms, if `x` has too few or too many axes."""
    norm._check_input_dim(x)  # type: ignore[operator]


def stop_ddp_from_checking_batch_norms() -> None:
    """Let `DistributedDataParallel` take a `SyncBatchNorm` on a CPU, which it would refuse."""
    vars(nn.parallel)["DistributedDataParallel"]._passing_sync_batchnorm_handle = lambda *_: None


def keywords_of(op: Any) -> list[str]:
    """Return the names of the arguments of an op in `torch.ops`."""
    return [argument.name for argument in op.default._schema.arguments]


def scaled_matmul(*args: Any, **options: Any) -> Tensor:
    """Multiply two FP8 matrices and their scales, in torch's own kernel."""
    return torch._scaled_mm(*args, **options)
