"""Holds each private name of torch to what compat expects of it, and keeps them in one module."""

import ast
import functools
import re
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import compat
from compat._base import torch_private as private

MODULE = Path(private.__file__)
# Private attributes of torch's tensors, modules and ops, which no path from `torch` leads to.
ATTRIBUTES = {"_base", "_check_input_dim", "_is_zerotensor", "_schema", "_sequence_nr", "_version"}


def sources():
    root = Path(compat.__file__).parent
    folders = root, root / "backends", root / "scheduler"  # The last two may be links.
    return {path.resolve() for folder in folders for path in folder.rglob("*.py")}


def is_private(dotted):
    return any(re.fullmatch(r"_\w+(?<!__)", part) for part in dotted.split("."))


def private_names_in(source):
    tree, from_torch = ast.parse(source), {"torch"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                full = ".".join(filter(None, [getattr(node, "module", None), alias.name]))
                if full.split(".")[0] == "torch":
                    from_torch.add(alias.asname or alias.name)
                    yield from filter(is_private, [full])
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            text = ast.unparse(node)
            is_ours = text.startswith(("self.", "compat."))
            if text.split(".")[0] in from_torch or (node.attr in ATTRIBUTES and not is_ours):
                yield text


def test_the_search_finds_each_way_to_reach_one():
    source = "import torch._dynamo\nfrom torch import nn, _C\nnn._a\ntorch.b._c\nx._version\nx._own"
    found = {"torch._dynamo", "torch._C", "nn._a", "torch.b._c", "x._version"}
    assert set(private_names_in(source)) == found


def test_no_other_module_has_one():
    others = sources() - {MODULE.resolve()}
    found = [(path.name, name) for path in others for name in private_names_in(path.read_text())]
    assert len(others) > 500
    assert found == []


def test_each_is_tested_here():
    tree = ast.parse(MODULE.read_text())
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    names += [node.targets[0].id for node in tree.body if isinstance(node, ast.Assign)]
    tested = set(re.findall(r"private\.(\w+)", Path(__file__).read_text()))
    assert {name for name in names if name[0] != "_"} <= tested


def in_a_new_process(code):
    program = f"import torch\nfrom compat._base import torch_private as private\n{code}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return re.sub(r"\[Gloo\].*", "", done.stdout).split()  # Some versions print a banner.


def test_nested_containers():
    tree = {"a": [1, 2.5], "b": (3,)}
    assert private.tree_leaves(tree) == [1, 2.5, 3]
    assert private.tree_map(str, tree) == {"a": ["1", "2.5"], "b": ("3",)}
    assert private.tree_map_only(int, str, tree) == {"a": ["1", 2.5], "b": ("3",)}
    paths = [private.key_text(path) for path, _ in private.tree_leaves_with_path(tree)]
    assert paths == ["['a'][0]", "['a'][1]", "['b'][0]"]


def test_a_registered_subclass_of_a_named_tuple_is_a_container():
    class Pair(namedtuple("Values", "left right")):
        pass

    private.register_named_tuple(Pair, serialized_type_name="tests.Pair")
    mapped = private.tree_map(str, Pair(1, [2]))
    assert (type(mapped), mapped) == (Pair, ("1", ["2"]))


def test_a_hollow_tensor_has_a_shape_and_leaves_its_ops_to_its_class():
    class Sevens(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return func(torch.full(args[0].shape, 7), *args[1:])

    hollow = private.make_hollow_tensor(Sevens, (2, 3), dtype=torch.int64, device="cpu")
    assert hollow.to("cpu") is hollow
    assert hollow.sum().item() == 42


def test_the_base_of_a_view():
    whole = torch.zeros(2, 3)
    assert private.base_of(whole.T[1:]) is whole
    assert private.base_of(whole) is None


def test_lists_of_tensors():
    tensors = [torch.zeros(2), torch.zeros(1)]
    private.foreach_copy_(tensors, [torch.tensor([3.0, -4.0]).half(), torch.ones(1).half()])
    private.foreach_mul_(tensors, torch.tensor(2.0))
    assert list(private.foreach_norm(tensors, 2, torch.float32)) == [10, 2]


def test_the_unwrapped_names():
    assert private.default_generator is torch.default_generator
    assert isinstance(torch.default_generator, private.Generator)
    assert isinstance(torch.zeros(1).device, private.unwrapped("device"))


def test_autocast():
    assert not private.is_autocast_enabled("cpu")
    with torch.autocast("cpu", torch.float16):
        assert private.is_autocast_enabled("cpu")
        assert private.get_autocast_dtype("cpu") == torch.float16
        with private.autocast_off_everywhere():
            assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32


def asked_inside(transform, question):
    answers = []
    transform(lambda x: answers.append(question(x)) or x + 1)
    return answers[0]


def test_transforms():
    def vmap(function):
        return torch.vmap(function)(torch.ones(2))

    assert not any([private.is_under_torch_func(), private.is_transformed()])
    assert asked_inside(vmap, lambda x: private.is_under_torch_func() and private.is_transformed())
    with forward_ad.dual_level():
        assert private.is_transformed()
        assert not private.is_under_torch_func()
    assert private.has_storage(torch.ones(2))
    assert not asked_inside(vmap, private.has_storage)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_watchers():
    def trace(function):
        return torch.jit._trace.trace(function, torch.ones(2), check_trace=False)

    class Mode(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(*args, **(kwargs or {}))

    assert not any([private.is_watched(), private.is_jit_tracing(), private.is_profiling()])
    assert asked_inside(trace, lambda x: private.is_jit_tracing() and private.is_watched())
    for mode in (Mode(), FlopCounterMode(display=False)):
        with mode:
            assert private.is_watched()
    with torch.profiler.profile():
        assert private.is_profiling()


def test_a_zero_tensor_without_memory():
    assert private.is_zero_tensor(torch._efficientzerotensor(3))
    assert not private.is_zero_tensor(torch.zeros(3))


@pytest.mark.parametrize("ask", [private.any_requires_grad, private._any_leaf_requires_grad])
def test_gradients_are_seen_inside_lists(ask):
    learned, fixed = torch.ones(1, requires_grad=True), torch.ones(1)
    assert ask(fixed, 3, [fixed, learned])
    assert not ask(fixed, 3, None, [fixed])


def test_writes_are_counted_through_views():
    tensor = torch.zeros(3)
    before = private.write_count(tensor)
    tensor.add(1)
    assert private.write_count(tensor) == before
    tensor[1:].add_(1)
    assert private.write_count(tensor) > before


def test_autograds_engine():
    events = []

    def hook(grad):
        events.append((private.is_in_backward(), private.running_node_number()))
        private.after_backward(lambda: events.append(x.grad.item()))

    x = torch.ones(1, requires_grad=True)
    number = private.next_node_number()
    y = x * 3
    y.register_hook(hook)
    assert (private.is_in_backward(), private.running_node_number()) == (False, None)
    y.backward()
    assert events == [(True, number), 3]


def test_dynamo_keeps_a_marked_result():
    calls = []

    def count():
        calls.append(None)
        return len(calls)

    private.mark_result_as_constant(count)
    compiled = torch.compile(lambda x: x + count(), fullgraph=True, backend="eager")
    assert [compiled(torch.zeros(())).item() for _ in range(3)] == [1, 1, 1]
    assert private.is_dynamo_loaded()


def test_the_names_that_change_torch(tmp_path):
    (tmp_path / "scripted.py").write_text(
        "import torch\ndef make(n: int):\n    return torch.ones(n)\n"
    )
    printed = in_a_new_process(f"""
import sys
print(private.is_dynamo_loaded())

private.remember_the_factories()
ones = torch.ones
torch.ones = lambda *args, **options: ones(*args, **options)
with private.DeviceContext("meta"):
    print(torch.ones(1).device)

private.let_torchscript_see_through(torch.ones, ones)
sys.path.insert(0, {str(tmp_path)!r})
import scripted
print(int(torch.jit._script.script(scripted.make)(3).sum()))

private.allow_on_lazy_parameters(torch.Tensor.numel)
print(torch.nn.UninitializedParameter().numel())

private.stop_ddp_from_checking_batch_norms()
torch.distributed.init_process_group("gloo", "file://{tmp_path}/group", rank=0, world_size=1)
print(type(torch.nn.parallel.DistributedDataParallel(torch.nn.SyncBatchNorm(2)).module).__name__)
torch.distributed.destroy_process_group()
""")
    assert printed == ["False", "meta", "3", "0", "SyncBatchNorm"]


def test_data_parallel_is_given_what_older_code_expects(tmp_path):
    printed = in_a_new_process(f"""
class Old(torch.nn.parallel.DistributedDataParallel):
    def to_kwargs(self, inputs, kwargs, device_id):
        return [[torch.tensor(each) for each in inputs]], [kwargs]

private.restore_old_ddp_methods(Old)
torch.distributed.init_process_group("gloo", "file://{tmp_path}/group", rank=0, world_size=1)
norm = Old(torch.nn.BatchNorm1d(1).eval())
norm.device_ids = [0]
norm._sync_params()
print(round(norm([[3.0]]).item()))
torch.distributed.destroy_process_group()

private.give_data_parallel_the_device_type("meta")
print(torch.nn.DataParallel(torch.nn.Linear(1, 1), [0]).module.weight.device.type)
""")
    assert printed == ["3", "meta"]


def test_a_norm_checks_its_inputs_axes():
    private.check_norm_input(nn.SyncBatchNorm(2), torch.ones(3, 2))
    with pytest.raises(ValueError, match="2D"):
        private.check_norm_input(nn.SyncBatchNorm(2), torch.ones(3))


def test_an_ops_keywords():
    assert private.keywords_of(torch.ops.aten.gelu) == ["self", "approximate"]
    assert private.keywords_of_overload(torch.ops.aten.softmax.int) == ["self", "dim", "dtype"]


def test_the_scaled_matmul_takes_our_keywords():
    a = torch.empty(16, 32, dtype=torch.float8_e4m3fn, device="meta")
    scale, bias = torch.ones((), device="meta"), torch.empty(16, dtype=torch.half, device="meta")
    product = private.scaled_matmul(a, a.T, scale, scale, bias=bias, out_dtype=torch.half)
    assert (product.shape, product.dtype) == ((16, 16), torch.half)


def test_the_raw_stream():
    if torch.cuda.is_available():
        assert private.raw_cuda_stream(0) == torch.cuda.current_stream(0).cuda_stream
    else:  # A CPU build lacks it, but torch's own code for CUDA shows that it is still there.
        inductor = Path(torch.__file__).parent / "_dynamo/device_interface.py"
        assert "_cuda_getCurrentRawStream" in inductor.read_text()


def test_a_storage_keeps_its_attributes_and_is_found_unseen():
    tensor = torch.ones(2)
    private.plain_storage(tensor).mark = 1
    assert private.plain_storage(tensor.detach()[1:]).mark == 1
    assert private.plain_storage(nn.UninitializedParameter()).nbytes() == 0
    assert private.plain_storage(tensor.to_sparse()) is None
    assert asked_inside(lambda f: torch.vmap(f)(tensor), private.plain_storage) is None


def test_the_device_of_a_context():
    assert private.context_device() is None
    with torch.device("cpu"), torch.device("meta"):
        assert private.context_device() == torch.device("meta")


def test_a_modules_tensors_are_converted_in_place():
    norm = nn.BatchNorm1d(1)
    weight, norm.weight.grad = norm.weight, torch.ones(1)
    assert private.convert_tensors(norm, lambda tensor: tensor + 1).weight is weight
    assert [weight.item(), weight.grad.item(), norm.running_var.item()] == [2, 2, 2]


def test_a_graph_that_is_being_recorded():
    assert not private.is_recording_a_graph()
    assert asked_inside(
        lambda f: make_fx(f)(torch.ones(1)), lambda x: private.is_recording_a_graph()
    )
    with FakeTensorMode():
        assert private.is_recording_a_graph()


def test_the_modules_that_run_a_graph(monkeypatch):
    def sin(tensor):
        callers.add(sys._getframe(1).f_globals["__name__"])
        return torch.sin(tensor)

    callers = set()
    monkeypatch.setattr(torch.Tensor, "sin", sin, raising=False)
    torch.compile(lambda x: x.sin(), backend="aot_eager")(torch.ones(1))
    assert callers == private.GRAPH_RUNNERS
    assert "to" in vars(sys.modules[private.GRAPH_TENSORS].FunctionalTensor)


def test_the_ops_at_a_dispatch_key():
    only_cudas = private.ops_with_a_kernel_at("AutocastCUDA") - private.ops_with_a_kernel_at(
        "AutocastCPU"
    )
    assert {"exp", "sum.dim_IntList"} <= only_cudas
    assert "mm" not in only_cudas


def test_the_names_that_change_autocast_and_dynamo():
    printed = in_a_new_process("""
private.run_lazy_cuda_calls_at_once()
torch.cuda._lazy_init()
torch.cuda._lazy_call(lambda: print("called"), seed=True)

torch.set_autocast_enabled("cuda", True)
private.cast_cpu_tensors_in_custom_fwd()
forward = torch.amp.custom_fwd(lambda ctx, x: x.dtype, device_type="cuda", cast_inputs=torch.half)
print(forward(lambda: None, torch.ones(1)))

private.send_every_tensor_through_cuda_autocast()
try:
    torch.nn.functional.binary_cross_entropy(torch.ones(1), torch.ones(1))
except RuntimeError as error:
    print("unsafe" in str(error))
torch.set_autocast_enabled("cuda", False)

def run(function):
    return torch.compile(function, backend="eager")(torch.ones(1, 1))

def question(number): ...

private.intercept_traced_calls(lambda f: f is question, lambda file, names, call: len(file))
print(run(lambda x: x * question(3)).item() == len("<string>"))

def product(x):
    with torch.autocast("cuda", torch.bfloat16):
        return x @ x

private.choose_traced_autocasts_device(lambda device_type, dtype, enabled: "cpu")
print(run(product).dtype)

def is_traced(x):
    return x * torch.compiler.is_dynamo_compiling()

print(run(lambda x: is_traced(x)).item())
private.never_trace_into(is_traced)
torch.compiler.reset()
private.never_compile_alone(is_traced.__code__)
print(run(lambda x: is_traced(x)).item())

def cosine(x):
    return torch.cos(x) * torch.compiler.is_dynamo_compiling()

private.trace_alike({cosine: torch.cos})
print(run(lambda x: cosine(x)).item())

def left_out(x):
    return x * torch.compiler.is_dynamo_compiling()

private.never_compile_alone(left_out.__code__)
private.break_the_graph_at(lambda function: function is left_out)
print(run(lambda x: left_out(x + 1)).item())

del torch._dynamo.variables.torch.constant_fold_functions[private.is_autocast_enabled]
private.keep_autocasts_state_constant()
ask = lambda x: x * private.is_autocast_enabled("cpu")
print(torch.compile(ask, backend="eager", fullgraph=True)(torch.ones(1)).item())
""")
    assert printed == [
        "called",
        "torch.float16",
        "True",
        "True",
        "torch.bfloat16",
        "1.0",
        "0.0",
        "0.0",
        "0.0",
        "0.0",
    ]


def test_plain_attention_stays_on_and_the_cpu_is_the_default_device(tmp_path):
    printed = in_a_new_process(f"""
from torch.distributed.fsdp import fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel
private.keep_plain_attention_on()
with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
    print(torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 1, 1)).item())
torch._C._get_accelerator = lambda: torch.device("cuda")
private.take_the_cpu_as_the_accelerator()
torch.distributed.init_process_group("gloo", "file://{tmp_path}/group", rank=0, world_size=1)
print(fully_shard(torch.nn.Linear(1, 1)).weight.device_mesh.device_type)
torch.distributed.destroy_process_group()
""")
    assert printed == ["1.0", "cpu"]


def test_fsdp_takes_cpu_tensors_to_sync(monkeypatch):
    from torch.distributed.fsdp import _init_utils as helpers

    name = "_check_module_states_for_sync_module_states"
    monkeypatch.setattr(helpers, name, getattr(helpers, name))  # It is put back afterwards.
    with pytest.raises(ValueError, match="CPU"):
        getattr(helpers, name)([torch.ones(1)])
    private.let_fsdp_sync_cpu_tensors()
    assert getattr(helpers, name)([torch.ones(1)]) is None


def test_the_names_of_cuda_that_only_look_private_are_there():
    assert set(private.CUDA_NAMES_FOR_USERS) <= {*vars(torch.cuda), *vars(torch.cuda.memory)}


def test_the_cpus_attention_gives_and_takes_the_log_sum_exp():
    key_heads = 2 if private.CPU_ATTENTION_TAKES_GROUPS else 4
    q, k, v = (torch.randn(1, heads, 5, 8, requires_grad=True) for heads in (4, *[key_heads] * 2))
    scores = 0.5 * q @ k.repeat_interleave(4 // key_heads, 1).mT
    expected = scores.softmax(-1) @ v.repeat_interleave(4 // key_heads, 1)
    out, lse = private.cpu_attention(q, k, v, 0.0, False, attn_mask=None, scale=0.5)
    torch.testing.assert_close((out, lse), (expected, scores.logsumexp(-1)))
    grads = private.cpu_attention_backward(out, q, k, v, out, lse, 0.0, False, scale=0.5)
    torch.testing.assert_close(grads, torch.autograd.grad(expected, [q, k, v], out))
    assert isinstance(private.cpu_multiplies_bfloat16(), bool)


@pytest.mark.skipif(not private.FLASH_ATTENTION_IS_RECENT, reason="it has another random state")
def test_the_gpus_flash_attention_packs_the_log_sum_exp():
    q = torch.empty(9, 2, 8, dtype=torch.float16, device="meta")
    starts = torch.empty(3, dtype=torch.int32, device="meta")
    settings, window = (starts, starts, 5, 5, 0.0, False), {"window_size_left": 2}
    out, lse, state, unused, _ = private.flash_attention(q, q, q, *settings, False, **window)
    assert (out.shape, lse.shape, state.shape, state.dtype) == (q.shape, (2, 9), (2,), torch.uint64)
    grads = private.flash_attention_backward(out, q, q, q, out, lse, *settings, state, unused)
    assert [grad.shape for grad in grads] == [q.shape] * 3


def test_the_gpus_efficient_attention_pads_the_log_sum_exp():
    q, bias = torch.empty(1, 2, 9, 8, device="meta"), torch.empty(1, 2, 9, 9, device="meta")
    out, lse, *state = private.efficient_attention(q, q, q, bias, True)
    assert (out.shape, lse.shape) == (q.shape, (1, 2, 32))
    wanted = [True, True, True, False]
    *grads, _ = private.efficient_attention_backward(
        out, q, q, q, bias, out, lse, *state, 0, wanted
    )
    assert [grad.shape for grad in grads] == [q.shape] * 3


def test_foreach_add_adds_to_each_tensor():
    totals = [torch.ones(2), torch.zeros(1)]
    private.foreach_add_(totals, [torch.ones(2), torch.ones(1, dtype=torch.bfloat16)])
    assert [total.tolist() for total in totals] == [[2, 2], [1]]


@pytest.mark.skipif(not private.GROUPED_MM_IS_RECENT, reason="it has no grouped product")
def test_the_grouped_product_cuts_the_rows_or_else_the_summed_axis():
    x, ends = torch.ones(3, 8, dtype=torch.bfloat16), torch.tensor([1, 3], dtype=torch.int32)
    weights = torch.stack([x.T @ x, -x.T @ x])
    assert private.grouped_mm(x, weights, ends)[:, 0].tolist() == [24, -24, -24]
    assert private.grouped_mm(x.T, x, ends)[:, 0, 0].tolist() == [1, 2]


def test_a_paused_tracer_sees_nothing():
    def model(x):
        with private.jit_tracing_paused():
            assert isinstance(x.shape[0], int)
        return x * x.shape[0]

    assert torch.jit._trace.trace(model, torch.ones(2), check_trace=False)(torch.ones(3))[0] == 3


def test_the_tracer_tells_values_from_sizes_and_constants():
    def model(x):
        numbers = x.sum() + 1, x.shape[0] + 1, torch.ones(()) + 1
        assert list(map(private.comes_from_traced_values, numbers)) == [True, False, False]
        return x + 1

    torch.jit._trace.trace(model, torch.ones(2), check_trace=False)


def test_a_traced_graph_is_handed_over_once_and_whole():
    seen = []

    def model(x):
        for _ in range(2):
            private.once_traced(lambda graph: seen.append([each.kind() for each in graph.nodes()]))
        return x.sin().cos_()

    torch.jit._get_trace_graph(model, (torch.ones(2),))
    assert seen == [["aten::sin", "aten::cos_"]]


def test_the_tracer_can_take_one_tensor_for_another():
    def model(x):
        buffer = torch.zeros(2)
        private.trace_as(buffer, x + 1)
        return buffer * 2

    traced = torch.jit._trace.trace(model, torch.ones(2), check_trace=False)
    assert traced(torch.ones(3)).tolist() == [4, 4, 4]


def test_shared_memory_is_noticed():
    alone, viewed = torch.zeros(2), torch.zeros(2)
    view = viewed[:1]
    assert not private.shares_memory(alone)
    assert private.shares_memory(view)
    assert private.shares_memory(viewed) or torch.__version__ < "2.9"


def test_a_false_assumption_raises():
    private.check_as_it_runs(True)
    with pytest.raises(RuntimeError):
        private.check_as_it_runs(False)


def test_no_table_of_translations_exists_outside_an_export():
    """Exports in `tests/backends/onnx` run it, and these.

    They are `private.add_onnx_nodes`, `private.add_onnx_loop`, `private.onnx_graph_notes` and
    `private.constant_behind`.
    """
    assert private.dynamo_onnx_registry() is None


def test_a_symbolic_is_seen_from_inside_its_function_only():
    seen = []

    def look(*args):
        seen.append(private.is_under_a_symbolic())
        return args[-1] + 1

    class Plain(torch.autograd.Function):
        forward = staticmethod(look)

    class Exported(Plain):
        symbolic = staticmethod(print)

    class WithoutContext(Exported):
        setup_context = staticmethod(lambda ctx, inputs, output: None)

    class Failing(Exported):
        forward = staticmethod(lambda ctx, x: 1 / 0)

    def model(x):
        with pytest.raises(ZeroDivisionError):
            Failing.apply(x)
        return look(WithoutContext.apply(Exported.apply(Plain.apply(x))))

    torch.jit._get_trace_graph(model, (torch.ones(2),))
    assert seen == [False, True, True, False]


def test_the_cast_that_mmdeploy_imports_is_there():
    private.restore_onnx_cast_to_long()
    from torch.onnx.symbolic_opset9 import _cast_Long

    graph = SimpleNamespace(op=lambda *inputs, **attributes: (inputs, attributes))
    assert _cast_Long(graph, "x", False) == (("Cast", "x"), {"to_i": 7})


def test_a_traced_type_has_dynamic_sizes():
    assert private.traced_type(torch.int64, [None, 3]).varyingSizes() == [None, 3]


def test_a_module_that_only_runs_its_forward(monkeypatch):
    # Torch remembers for good which kind of backward hook all modules had.
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    assert private.only_runs_forward_of(nn.ReLU(), "torch.nn")
    assert not private.only_runs_forward_of(nn.ReLU(), "compat")
    for kind in ("forward", "forward_pre", "full_backward", "full_backward_pre"):
        module = nn.ReLU()
        getattr(module, f"register_{kind}_hook")(print)
        assert not private.only_runs_forward_of(module, "torch.nn")
        with getattr(nn.modules.module, f"register_module_{kind}_hook")(print):
            assert not private.only_runs_forward_of(nn.ReLU(), "torch.nn")
    module = nn.ReLU()
    module.compile(backend="eager")
    assert not private.only_runs_forward_of(module, "torch.nn")
    for method in ("forward", "__call__"):
        with monkeypatch.context() as patch:
            patch.setattr(nn.ReLU, method, functools.wraps(nn.ReLU.forward)(lambda self, x: x))
            assert not private.only_runs_forward_of(nn.ReLU(), "torch.nn")


def test_hooks_on_saved_tensors_are_found_and_left_at_work():
    packed = []
    assert not private.has_saved_tensor_hooks()
    with torch.autograd.graph.saved_tensors_hooks(packed.append, print):
        assert private.has_saved_tensor_hooks()
        torch.ones(1, requires_grad=True).sin()
    with torch.autograd.graph.saved_tensors_hooks(packed.append, print):
        assert len(packed) == 1


def test_the_list_of_modes():
    assert not private.has_dispatch_modes()
    with FlopCounterMode(display=False) as counter:
        assert private.has_dispatch_modes()
        assert [mode.counter for mode in private.dispatch_modes()] == [counter]


def test_the_modes_that_passed_an_op_on():
    seen = []

    def kernel(x):
        seen.append([mode.counter for mode in private.modes_around_this_op()])
        return x.clone()

    library = torch.library.Library("modes_around", "FRAGMENT")
    library.define("copy(Tensor x) -> Tensor")
    library.impl("copy", kernel, "CPU")
    with FlopCounterMode(display=False) as outer, FlopCounterMode(display=False) as inner:
        torch.ops.modes_around.copy(torch.ones(1))
        kernel(torch.ones(1))
    torch.ops.modes_around.copy(torch.ones(1))
    assert seen == [[outer, inner], [], []]


def test_checks_in_a_graph_and_sizes_that_values_give():
    def function(x):
        found = x.nonzero().shape[0]
        assert private.depends_on_values(found)
        assert not private.depends_on_values(x.shape[0])
        assert private.trace_of(found) is private.trace_of(x.shape[0]) is not private.trace_of(3)
        private.check_as_it_runs(found > 1)
        private.assert_in_a_graph((x >= 0).all(), "negative")
        return x.new_zeros(found - 1) if found > 1 else x

    graph = make_fx(function, tracing_mode="symbolic")(torch.ones(3))
    assert len(graph(torch.ones(5))) == 4
    with pytest.raises(RuntimeError, match="negative"):
        graph(-torch.ones(3))


@pytest.mark.parametrize("captures", [False, True])
def test_whether_dynamo_traces_scalars(captures):
    seen = []

    def backend(graph, inputs):
        seen.append(private.dynamo_traces_scalars())
        return graph

    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_scalar_outputs=captures):
        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
    assert seen == [captures]


def test_batch_norm_can_be_wrapped():
    seen = []

    def noting(original, *args):
        seen.append(len(args))
        return original(*args)

    # The wrappers stay, and change nothing.
    private.wrap_batch_norms_size_check(noting)
    private.wrap_traced_batch_norm(noting)

    def normalise(x):
        return nn.functional.batch_norm(x, None, None, training=True)

    normalise(torch.randn(3, 2))
    assert seen == [1]
    make_fx(normalise, tracing_mode="symbolic")(torch.randn(3, 2))
    assert seen == [1, 1, 9]


def test_autograd_can_be_let_into_an_op():
    x = torch.ones(1, requires_grad=True)
    with torch._C._AutoDispatchBelowAutograd(), torch.no_grad():
        with private.autograd_inside_an_op():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
