"""Every private name of torch that compat uses, so that a new torch is mended in one place.

`tests/base/test_torch_private.py` holds each to what is said of it here. Plain aliases cost no
call, and dynamo knows them as it knows the originals.
"""

import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from traceback import walk_stack
from types import CodeType, FunctionType, MethodDescriptorType
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad, profiler
from torch.jit._builtins import _find_builtin, _register_builtin
from torch.jit._trace import ONNXTracedModule
from torch.utils import _pytree
from torch.utils._device import DeviceContext as DeviceContext
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _get_current_dispatch_mode_stack,
    is_in_torch_dispatch_mode,
)

# Nested containers.
key_text = _pytree.keystr
register_named_tuple = _pytree._register_namedtuple
tree_leaves = _pytree.tree_leaves
tree_leaves_with_path = _pytree.tree_leaves_with_path
tree_map = _pytree.tree_map
tree_map_only = _pytree.tree_map_only

# mx_driving and torch_npu wrap the public forms of these, which breaks compiled graphs.
Generator = torch._C.Generator
get_autocast_dtype = torch._C.get_autocast_dtype
is_autocast_enabled = torch._C.is_autocast_enabled

# Each does one thing to every tensor of a list, in few launches on an accelerator.
foreach_add_ = torch._foreach_add_
foreach_copy_ = torch._foreach_copy_
foreach_mul_ = torch._foreach_mul_
foreach_norm = torch._foreach_norm

# It serves the draws on the CPU that name no generator, even once `compat run` has split them.
default_generator = torch._C.default_generator

autocast_off_everywhere = torch._C._DisableAutocast
has_storage = torch._C._has_storage
is_jit_tracing = torch._C._is_tracing
is_under_torch_func = torch._C._are_functorch_transforms_active
is_zero_tensor = Tensor._is_zerotensor
# It makes a subclass's tensor without memory, every op on which goes to its `__torch_dispatch__`.
make_hollow_tensor: Callable[..., Any] = Tensor._make_wrapper_subclass

# Unlike `scaled_dot_product_attention`, the first gives the log-sum-exp, which the second takes.
cpu_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
cpu_attention_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
# Given fewer heads of keys than of queries, an older one reads past their end.
CPU_ATTENTION_TAKES_GROUPS = torch.__version__ >= "2.10"
# The same pairs for a GPU. The flash kernel takes packed sequences, and the efficient one a bias.
flash_attention = torch.ops.aten._flash_attention_forward.default
flash_attention_backward = torch.ops.aten._flash_attention_backward.default
efficient_attention = torch.ops.aten._scaled_dot_product_efficient_attention.default
efficient_attention_backward = (
    torch.ops.aten._scaled_dot_product_efficient_attention_backward.default
)
# An older one pads the log-sum-exp of packed sequences, and has another random state.
FLASH_ATTENTION_IS_RECENT = torch.__version__ >= "2.7"
# An older grouped product is missing, or has no kernel for Blackwell.
GROUPED_MM_IS_RECENT = torch.__version__ >= "2.9"

_ONNX_EXPORTER = "torch.onnx._internal.exporter._core"

# The modules that call a traced graph's functions on the program's behalf.
GRAPH_RUNNERS = {"torch._dynamo.utils", "torch.fx.interpreter"}
# The module whose tensors override `to` and `cpu` while a graph is made, and pass the calls on.
GRAPH_TENSORS = "torch._subclasses.functional_tensor"

# Programs call these of `torch.cuda` and its `memory`, though they look private.
CUDA_NAMES_FOR_USERS = ("_dump_snapshot", "_record_memory_history", "_sleep", "_snapshot")


def base_of(tensor: Tensor) -> Tensor | None:
    """Return the tensor of which this one is a view, or `None`."""
    return tensor._base


def unwrapped(name: str) -> Any:
    """Return the C++ function that `torch.<name>` is until another library wraps it."""
    return getattr(torch._C, name)


def cpu_multiplies_bfloat16() -> bool:
    """Tell whether the CPU has AVX-512's products of bfloat16. A recent torch says so in public."""
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()


_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


def only_runs_forward_of(module: nn.Module, package: str) -> bool:
    """Tell whether calling a module runs a `forward` of this package, with no hook or patch."""
    everywhere = vars(nn.modules.module)
    if any(getattr(module, hooks) or everywhere["_global" + hooks] for hooks in _HOOKS):
        return False
    return (
        module._compiled_call_impl is None
        and _is_defined_in(package, module.forward)
        and _is_defined_in("torch.nn", type(module).__call__)
    )


def _is_defined_in(package: str, function: Any) -> bool:
    # A wrapper can copy a function's `__module__`, but keeps its own globals.
    home: str = getattr(function, "__globals__", {}).get("__name__", "")
    return home.startswith(f"{package}.")


def has_saved_tensor_hooks() -> bool:
    """Tell whether hooks, such as activation checkpointing's, see what autograd saves."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("they are being looked for"):
            return False
    except RuntimeError:
        return True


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


# The first is quick. The second lists this thread's `TorchDispatchMode`s.
has_dispatch_modes = torch._C._len_torch_dispatch_stack
dispatch_modes = _get_current_dispatch_mode_stack


def modes_around_this_op() -> list[Any]:
    """List, in an op's kernel, the `TorchDispatchMode`s that passed the op on, outermost first.

    Torch takes each off its list meanwhile, so only Python's stack still has them.
    """
    if not is_in_torch_dispatch_mode():
        return []
    frames = [frame for frame, _ in walk_stack(inspect.currentframe())]
    callers = [x.f_locals.get("self") for x in frames if x.f_code.co_name == "__torch_dispatch__"]
    modes = [x for x in callers if isinstance(x, TorchDispatchMode) and x not in dispatch_modes()]
    return list(dict.fromkeys(modes))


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


def restore_old_ddp_methods(subclass: Any) -> None:
    """Give a subclass of `DistributedDataParallel` what torch 1.x gave it, and called on it."""

    def sync_buffers(self: Any) -> None:
        if self._check_sync_bufs_pre_fwd():
            self._sync_buffers()

    def run_forward(self: Any, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids and (inputs or kwargs):
            (inputs, *_), (kwargs, *_) = self.to_kwargs(inputs, kwargs, self.device_ids[0])
        return super(subclass, self)._run_ddp_forward(*inputs, **kwargs)

    subclass._sync_params, subclass._run_ddp_forward = sync_buffers, run_forward
    subclass._use_replicated_tensor_module = False


def give_data_parallel_the_device_type(device_type: str) -> None:
    """Have `DataParallel` use this type, where it would ask `torch.cuda.is_available()` first."""
    module = import_module("torch.nn.parallel.data_parallel")
    vars(module)["_get_available_device_type"] = lambda: device_type


def keep_plain_attention_on() -> None:
    """Keep the one kernel of attention that takes every input, whichever ones a program allows."""
    switch = torch._C._set_sdp_use_math
    switch(True)
    vars(torch._C)["_set_sdp_use_math"] = lambda enabled: switch(True)


def take_the_cpu_as_the_accelerator() -> None:
    """Have FSDP and the collectives default to the CPU, even in a torch that is built for CUDA."""
    vars(torch._C)["_get_accelerator"] = lambda *args, **kwargs: torch.device("cpu")


def let_fsdp_sync_cpu_tensors() -> None:
    """Let FSDP's `sync_module_states` take a module on the CPU, which it would refuse."""
    helpers = import_module("torch.distributed.fsdp._init_utils")
    vars(helpers)["_check_module_states_for_sync_module_states"] = lambda states: None


def keywords_of(op: Any) -> list[str]:
    """Return the names of the arguments of an op in `torch.ops`."""
    return [argument.name for argument in op.default._schema.arguments]


def scaled_matmul(*args: Any, **options: Any) -> Tensor:
    """Multiply two FP8 matrices and their scales, in torch's own kernel."""
    return torch._scaled_mm(*args, **options)


def grouped_mm(left: Tensor, right: Tensor, ends: Tensor) -> Tensor:
    """Multiply by groups, whose int32 `ends` cut the axis that only a plain matrix has, or both."""
    return torch._grouped_mm(left, right, ends)


def keywords_of_overload(op: Any) -> list[str]:
    """Return the names of the arguments of one overload of an op in `torch.ops`."""
    return [argument.name for argument in op._schema.arguments]


def plain_storage(tensor: Tensor) -> Any:
    """Return a tensor's storage, or `None` if it has none, unseen by its class and by any mode."""
    try:
        if not torch._C._has_torch_function_unary(tensor):
            return tensor.untyped_storage()
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage()
    except RuntimeError:  # It is sparse, or a wrapper of `torch.func`.
        return None


def context_device() -> torch.device | None:
    """Return the device of this thread's `with torch.device(...)` or `set_default_device`."""
    if torch._C._is_torch_function_mode_enabled():
        for mode in reversed(torch.overrides._get_current_function_mode_stack()):
            if isinstance(mode, DeviceContext):
                return mode.device
    return None


def convert_tensors(module: nn.Module, convert: Callable[[Tensor], Tensor]) -> nn.Module:
    """Convert a module's parameters, gradients and buffers, as `module.to` does, and return it."""
    module._apply(convert)
    return module


def is_recording_a_graph() -> bool:
    """Tell whether ops are being traced or run on fake tensors, which take no generator."""
    keys = torch._C._TorchDispatchModeKey
    modes = torch._C._get_dispatch_mode(keys.FAKE), torch._C._get_dispatch_mode(keys.PROXY)
    return modes != (None, None) or is_jit_tracing()


def run_lazy_cuda_calls_at_once() -> None:
    """Run what code hands to `torch.cuda._lazy_call`, which would wait for a GPU to start."""
    vars(torch.cuda)["_lazy_call"] = lambda callable, **options: callable()
    vars(torch.cuda)["_lazy_init"] = lambda: None


def ops_with_a_kernel_at(key: str) -> set[str]:
    """Return the ATen ops that have their own kernel at a dispatch key, as `name.overload`."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def send_every_tensor_through_cuda_autocast() -> None:
    """Have this thread's ops on any device reach the kernels of CUDA's autocast, while it is on."""
    torch._C._dispatch_tls_set_dispatch_key_included(torch._C.DispatchKey.AutocastCUDA, True)


def cast_cpu_tensors_in_custom_fwd() -> None:
    """Have `custom_fwd(device_type="cuda", cast_inputs=...)` cast inputs that are on the CPU."""
    cast = torch.amp.autocast_mode._cast

    def cast_on_the_cpu(value: Any, device_type: str, dtype: torch.dtype) -> Any:
        return cast(value, "cpu" if device_type == "cuda" else device_type, dtype)

    torch.amp.autocast_mode._cast = cast_on_the_cpu


def intercept_traced_calls(
    is_constant: Callable[[Any], bool], answer: Callable[[str, dict[str, Any], Any], Any]
) -> None:
    """Have dynamo take `answer(file, globals, call)` as the result of each constant function.

    The file and the globals are those of the code that is being traced. Dynamo also records a
    wrapper of one of `Tensor`'s methods as that method, and does not trace into it.
    """
    tracer: Any = import_module("torch._dynamo.symbolic_convert").InstructionTranslatorBase
    variables: Any = import_module("torch._dynamo.variables")
    call_function = tracer.call_function

    def intercept(self: Any, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        function = _traced_function(callee.realize(), variables)
        if _wraps_a_tensor_method(function) and args:
            return self.push(args[0].call_method(self, function.__name__, args[1:], kwargs))
        arguments = [*args, *kwargs.values()]
        if function and is_constant(function) and all(a.is_python_constant() for a in arguments):
            values = [argument.as_python_constant() for argument in args]
            options = {key: argument.as_python_constant() for key, argument in kwargs.items()}
            call = partial(function, *values, **options)
            result = answer(self.f_code.co_filename, self.f_globals, call)
            return self.push(_traced_constant(result, variables))
        return call_function(self, callee, args, kwargs)

    tracer.call_function = intercept


def break_the_graph_at(is_left_out: Callable[[Any], bool]) -> None:
    """Have dynamo leave each call of these functions and classes to Python, whatever its rules."""
    tracer: Any = import_module("torch._dynamo.symbolic_convert").InstructionTranslatorBase
    variables: Any = import_module("torch._dynamo.variables")
    call_function = tracer.call_function

    def intercept(self: Any, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        known = vars(callee.realize())
        if is_left_out(known.get("value", known.get("fn"))):
            callee = variables.SkipFunctionVariable(import_module("torch._dynamo").graph_break)
            args, kwargs = [], {}
        return call_function(self, callee, args, kwargs)

    tracer.call_function = intercept


def _traced_constant(value: Any, variables: Any) -> Any:
    """Return dynamo's variable for a literal, or for an object whose attributes are literals."""
    if hasattr(value, "__dict__"):
        return variables.UserDefinedObjectVariable(value)
    return variables.ConstantVariable.create(value)


def _traced_function(callee: Any, variables: Any) -> Any:
    """Return the Python function that one of dynamo's variables stands for, if it does."""
    function = None
    if isinstance(callee, variables.TorchInGraphFunctionVariable | variables.SkipFunctionVariable):
        function = callee.value
    elif type(callee) is variables.UserFunctionVariable:
        function = callee.fn
    return function if isinstance(function, FunctionType) else None


def _wraps_a_tensor_method(function: Any) -> bool:
    is_in_place = function is not None and vars(Tensor).get(function.__name__) is function
    return is_in_place and isinstance(inspect.unwrap(function), MethodDescriptorType)


def choose_traced_autocasts_device(choose: Callable[[Any, Any, bool], Any]) -> None:
    """Have dynamo record `choose(device_type, dtype, enabled)` as each autocast's device type."""
    variable: Any = import_module("torch._dynamo.variables.ctx_manager").AutocastModeVariable
    initialise = variable.__init__

    def with_chosen_device(self: Any, target_values: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, [choose(*target_values[:3]), *target_values[1:]], *args, **kwargs)

    variable.__init__ = with_chosen_device


def trace_alike(originals: dict[Any, Any]) -> None:
    """Give each wrapper dynamo's rule and handler for its original, where it has listed those."""
    rules = import_module("torch._dynamo.trace_rules").get_torch_obj_rule_map
    handlers = import_module("torch._dynamo.variables").TorchInGraphFunctionVariable._get_handlers
    for table in (rules, handlers):
        if table.cache_info().currsize:
            known = table()
            known.update({new: known[old] for new, old in originals.items() if old in known})


def keep_autocasts_state_constant() -> None:
    """Have dynamo fold our two questions about autocast, which it lists by their public names."""
    constants = import_module("torch._dynamo.variables.torch").constant_fold_functions
    constants.update(dict.fromkeys([get_autocast_dtype, is_autocast_enabled]))


def never_compile_alone(code: CodeType) -> None:
    """Have dynamo run `code` as it is when eager code calls it, as after a graph break."""
    import_module("torch._dynamo.eval_frame").skip_code(code)


def never_trace_into(function: Callable[..., Any]) -> None:
    """Have dynamo break its graph at a call of `function` that it cannot record whole."""
    function._torchdynamo_disable = True  # type: ignore[attr-defined]


@contextmanager
def jit_tracing_paused() -> Iterator[None]:
    """Hide a block from `torch.jit.trace`."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def comes_from_traced_values(tensor: Any) -> bool:
    """Tell whether a tensor under `torch.jit.trace` depends on more of the inputs than sizes."""
    waiting, seen = [torch._C._get_value_trace(tensor)], set()  # type: ignore[attr-defined]
    while waiting:
        value = waiting.pop()
        if value.node().kind() == "prim::Param":
            return True
        if value.unique() not in seen and value.node().kind() not in ("aten::numel", "aten::size"):
            seen.add(value.unique())
            waiting += value.node().inputs()
    return False


def trace_as(tensor: torch.Tensor, source: torch.Tensor) -> None:
    """Have `torch.jit.trace` take `tensor` to be `source` from now on."""
    torch._C._set_value_trace(tensor, torch._C._get_value_trace(source))  # type: ignore[attr-defined]


def once_traced(call: Callable[[Any], None]) -> None:
    """Have `call` given the graph that `dynamo=False` is tracing, once, before any pass alters it.

    The exporter has no hook there, but that is when it drops its wrapper of the model.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not ONNXTracedModule.forward.__code__:
        frame = frame.f_back
    if frame is not None and "_compat_finalizer" not in vars(wrapper := frame.f_locals["self"]):
        graph = torch._C._get_tracing_state().graph()
        wrapper._compat_finalizer = weakref.finalize(wrapper, call, graph)
        wrapper._compat_finalizer.atexit = False


def constant_behind(tensor: Any) -> Any:
    """Return the values of a tensor that `torch.export` saw made from numbers, or `None`."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

    tracer: Any = get_proxy_mode().tracer  # type: ignore[union-attr]
    slot = get_proxy_slot(tensor, tracer, None)
    node: Any = slot and slot.proxy.node
    aten = torch.ops.aten
    copies = aten.lift_fresh_copy.default, aten.detach_.default, aten.detach.default
    while node and node.target in copies:
        node = node.args[0]
    is_constant = node and node.op == "get_attr" and node.target.startswith("_tensor_constant")
    return getattr(tracer.root, node.target) if is_constant else None


def shares_memory(tensor: torch.Tensor) -> bool:
    """Tell whether another tensor has the same memory. Torch 2.6 can tell only a view."""
    holders = getattr(torch._C, "_storage_Use_Count", lambda address: 0)
    # The tensor is one holder, and the storage that is asked for here is another.
    return tensor._base is not None or holders(tensor.untyped_storage()._cdata) > 2


def dynamo_onnx_registry() -> Any:
    """Return the table of translations of the `dynamo=True` export that is tracing us, or `None`.

    The exporter fills its table before it traces, and has no hook by which a library could add to
    it. So it is taken from the exporter's own frame.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == _ONNX_EXPORTER and frame.f_code.co_name == "export":
            return frame.f_locals["registry"]
        frame = frame.f_back
    return None


def is_under_a_symbolic() -> bool:
    """Tell whether `torch.jit.trace` is inside an autograd function that has a `symbolic`."""
    state: Any = torch._C._get_tracing_state()
    if state is None:
        return False
    # A function's node gets its output once `forward` returns, and so never if that raised.
    unfinished = [n for n in state.graph().findAllNodes("prim::PythonOp") if not n.outputsSize()]
    functions = [node.pyobj().__self__ for node in unfinished]
    forwards = [each.forward for each in functions if getattr(each, "symbolic", None) is not None]
    codes = [getattr(forward, "__code__", None) for forward in forwards]
    return bool(codes) and any(frame.f_code in codes for frame, _ in walk_stack(sys._getframe()))


def restore_onnx_cast_to_long() -> None:
    """Give `torch.onnx.symbolic_opset9` the `_cast_Long` that a recent torch has dropped."""

    def cast(g: Any, value: Any, non_blocking: bool) -> Any:
        return g.op("Cast", value, to_i=torch.onnx.TensorProtoDataType.INT64)

    vars(import_module("torch.onnx.symbolic_opset9")).setdefault("_cast_Long", cast)


def add_onnx_nodes(nodes: list[Any]) -> None:
    """Add `onnx_ir` nodes to the model, from within a translation of the `dynamo=True` exporter."""
    sys.modules[_ONNX_EXPORTER].current_tracer.nodes.extend(nodes)


def onnx_graph_notes() -> Any:
    """Return, within such a translation, a dictionary that lasts while its graph is being built."""
    return sys.modules[_ONNX_EXPORTER].current_tracer.constant_farm.setdefault("npu_compat", {})


def traced_type(dtype: torch.dtype, sizes: list[int | None]) -> Any:
    """Return TorchScript's type of a tensor, in which each `None` is a dynamic size of its own."""
    symbols = [torch._C._new_symbolic_shape_symbol() if size is None else size for size in sizes]  # type: ignore[attr-defined]
    return torch.TensorType.get().with_dtype(dtype).with_sizes(symbols)


def add_onnx_loop(
    graph: Any, inputs: list[Any], write_body: Callable[[Any, list[Any]], list[Any]]
) -> list[Any]:
    """Add a `Loop` to the `graph` that a `symbolic` was given, and return its outputs.

    `write_body` takes the body's graph and inputs, and returns its outputs.
    """
    helpers = sys.modules[type(graph).__module__]
    _, (body,), node = helpers.add_op_with_blocks(graph, "Loop", *inputs, outputs=len(inputs) - 2)
    carried = [body.block.addInputToBlock() for _ in inputs]
    for value, first in zip(carried, inputs, strict=True):
        value.setType(first.type())
    for value in carried[2:]:  # The state's sizes may change from round to round.
        rank = value.type().dim()
        if rank is not None:
            value.setType(traced_type(value.type().dtype(), [None] * rank))
    for value in write_body(body, carried):
        body.block.registerOutput(value)
    for output, value in zip(node.outputs(), carried[2:], strict=True):
        output.setType(value.type())
    return list(node.outputs())


# It makes a compiled program raise unless a condition on sizes holds, and lets tracing rely on it.
check_as_it_runs: Callable[[Any], None] = torch._check
# It makes one raise unless a tensor of one value is true, and no compiler drops it.
assert_in_a_graph = torch._assert_async


def dynamo_traces_scalars() -> bool:
    """Tell whether the running trace makes a symbol of `item()`, where it might break the graph."""
    mode: Any = torch._guards.TracingContext.get().fake_mode
    return bool(mode.shape_env.allow_scalar_outputs)


def depends_on_values(size: int | torch.SymInt) -> bool:
    """Tell whether a traced size comes from a tensor's values, so that no branch can read it."""
    return isinstance(size, torch.SymInt) and not size.node.has_hint()


def trace_of(size: int | torch.SymInt) -> object:
    """Return the object that all the sizes of one traced program share, or `None` for a number."""
    return getattr(size.node, "shape_env", None) if isinstance(size, torch.SymInt) else None


def wrap_batch_norms_size_check(wrapper: Callable[..., None]) -> None:
    """Have a batch norm in training call `wrapper(original, size)` to refuse a single row."""
    functions = vars(nn.functional)
    original = functions["_verify_batch_size"]

    def check(size: list[int]) -> None:
        wrapper(original, size)

    functions["_verify_batch_size"] = check
    # TorchScript then compiles the original in its place.
    vars(check)["__prepare_scriptable__"] = lambda: original


def wrap_traced_batch_norm(wrapper: Callable[..., Tensor]) -> None:
    """Have tracers, but not eager code, run `wrapper(original, *args)` for ATen's `batch_norm`."""
    op, key = torch.ops.aten.batch_norm.default, torch._C.DispatchKey.CompositeImplicitAutograd
    original = op.py_kernels.pop(key, partial(op._op_dk, key))
    op.py_impl(key)(partial(wrapper, original))


@contextmanager
def autograd_inside_an_op() -> Iterator[None]:
    """Let autograd record a block of a `torch.library` op's kernel, where it is shut out."""
    keys = torch._C.DispatchKey
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView):
        excluded = excluded.remove(key)
    included = torch._C._dispatch_tls_local_include_set()
    with torch._C._ForceDispatchKeyGuard(included, excluded), torch.enable_grad():
        yield
