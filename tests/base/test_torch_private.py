"""Holds each private name of torch to what compat expects of it, and keeps them in one module."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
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
    return done.stdout.split()


def test_nested_containers():
    tree = {"a": [1, 2.5], "b": (3,)}
    assert private.tree_leaves(tree) == [1, 2.5, 3]
    assert private.tree_map(str, tree) == {"a": ["1", "2.5"], "b": ("3",)}
    assert private.tree_map_only(int, str, tree) == {"a": ["1", 2.5], "b": ("3",)}
    paths = [private.key_text(path) for path, _ in private.tree_leaves_with_path(tree)]
    assert paths == ["['a'][0]", "['a'][1]", "['b'][0]"]


def test_the_unwrapped_names():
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
        return torch.jit.trace(function, torch.ones(2), check_trace=False)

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
print(int(torch.jit.script(scripted.make)(3).sum()))

private.allow_on_lazy_parameters(torch.Tensor.numel)
print(torch.nn.UninitializedParameter().numel())

private.stop_ddp_from_checking_batch_norms()
torch.distributed.init_process_group("gloo", "file://{tmp_path}/group", rank=0, world_size=1)
print(type(torch.nn.parallel.DistributedDataParallel(torch.nn.SyncBatchNorm(2)).module).__name__)
torch.distributed.destroy_process_group()
""")
    assert printed == ["False", "meta", "3", "0", "SyncBatchNorm"]


def test_a_norm_checks_its_inputs_axes():
    private.check_norm_input(nn.SyncBatchNorm(2), torch.ones(3, 2))
    with pytest.raises(ValueError, match="2D"):
        private.check_norm_input(nn.SyncBatchNorm(2), torch.ones(3))


def test_an_ops_keywords():
    assert private.keywords_of(torch.ops.aten.gelu) == ["self", "approximate"]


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
