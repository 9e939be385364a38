"""Compiled code gives the answers of eager code, in one graph."""

import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

BACKENDS = "eager", "aot_eager"


def described(result):
    return [(each.dtype, each.tolist()) for each in result]


def assert_same_as_eager(function, fullgraph=True):
    x = torch.ones(2, 2, device="cuda")
    torch.manual_seed(0)
    expected = function(x)
    for backend in BACKENDS:
        torch.compiler.reset()
        compiled = torch.compile(function, backend=backend, fullgraph=fullgraph)
        torch.manual_seed(0)
        assert described(compiled(x)) == described(expected), backend
    return expected


def check_questions_about_the_gpu():
    def ask(x):
        cuda = torch.cuda
        answers = cuda.is_available(), cuda.device_count(), cuda.current_device() + 1
        answers += (cuda.get_device_properties(x.device).total_memory > 0,)
        return [x * answer for answer in (*answers, cuda.is_bf16_supported())]

    assert all(each.min() == 1 for each in assert_same_as_eager(ask))


def check_a_library_is_still_told_that_there_is_none():
    library = sys.modules["library"] = ModuleType("library")
    library.__file__ = str(Path(torch.__file__).parents[1] / "library.py")
    source = "import torch\ndef count(x): return x * torch.cuda.is_available()"
    exec(compile(source, library.__file__, "exec"), vars(library))
    count = library.count
    theirs, ours = assert_same_as_eager(lambda x: [count(x), x * torch.cuda.is_available()])
    assert (theirs.max(), ours.max()) == (0, 1)


def check_moves_and_factories():
    def make(x):
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        moved = [x.cuda(), x.cpu(), x.to(device), x.to("cuda", torch.half), x.to(x.device)]
        made = [torch.ones(2, device="cuda"), torch.arange(2, device=device), x.new_zeros(1)]
        converted = [torch.tensor([1, 2], device="cuda"), torch.as_tensor(x, device="cuda")]
        converted += [x.type(torch.cuda.HalfTensor), torch.from_numpy(array).cuda()]
        return [*moved, *made, *converted, torch.zeros_like(x, device=0), x.type_as(made[1])]

    array = np.ones(2)
    assert_same_as_eager(make)


def check_a_copy_is_a_copy():
    for backend in BACKENDS:
        x = torch.zeros(2, device="cuda")
        kept = torch.compile(lambda x: x.cpu(), backend=backend, fullgraph=True)(x)
        x.add_(1)
        assert kept.tolist() == [0, 0]


@torch.autocast("cuda")
def decorated(x):
    return [x @ x, (x @ x).sum()]


def check_inner_autocasts():
    def cast(x):
        results = decorated(x)
        with torch.autocast("cuda"):
            results += [x @ x, (x @ x).exp(), torch.cat([x @ x]), x * torch.is_autocast_enabled()]
            with torch.autocast(x.device.type, enabled=False):
                results += [x @ x]
        with torch.autocast(x.device.type):
            results += [x @ x, (x @ x).sum()]
        with torch.autocast("cpu"):
            results += [(x @ x).sum()]
        return results

    dtypes = [each.dtype for each in assert_same_as_eager(cast)]
    assert dtypes[-3:] == [torch.float16, torch.float32, torch.bfloat16]


def check_an_outer_autocast_is_guarded():
    compiled = torch.compile(lambda x: (x @ x).sum(), backend="aot_eager", fullgraph=True)
    x, dtypes = torch.ones(2, 2, device="cuda", requires_grad=True), []
    for kind in ("cuda", "cpu", "cuda"):
        with torch.autocast(kind, torch.bfloat16):
            total = compiled(x)
        total.backward()
        dtypes.append(total.dtype)
    assert dtypes == [torch.float32, torch.bfloat16, torch.float32]
    assert x.grad.tolist() == [[12, 12], [12, 12]]


def check_one_of_compats_ops_follows_autocast():
    from compat.transformer_engine.pytorch import RMSNorm

    compiled = torch.compile(RMSNorm(2), backend="eager", fullgraph=True)
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        assert compiled(x).dtype == torch.float16
    assert compiled(x).dtype == torch.float32


def check_after_a_graph_break():
    def broken(x):
        with torch.autocast("cuda"):
            y = x.cuda() @ x
            torch._dynamo.graph_break()
            return [y.sum(), y.to(x.device) * torch.cuda.device_count()]

    assert_same_as_eager(broken, fullgraph=False)


def check_draws_follow_the_gpus_seed():
    def draw(x):
        made = [torch.rand(2, device="cuda"), torch.rand(2, device=x.device)]
        return [*made, torch.randn_like(x), functional.dropout(x), x.new_empty(2).uniform_()]

    assert_same_as_eager(draw)


def check_a_checkpoint_drops_the_same_values_again():
    def block(x):
        return checkpoint(lambda x: functional.dropout(x) * x, x, use_reentrant=False)

    x = torch.ones(64, device="cuda", requires_grad=True)
    y = torch.compile(block, backend="aot_eager", fullgraph=True)(x)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)


def check_a_subclass():
    class Tagged(torch.Tensor):
        pass

    def shift(x):
        return x.cuda() + torch.ones(2, device=x.device)

    assert torch.compile(shift, backend="eager")(torch.ones(2).as_subclass(Tagged)).sum() == 4


def check_under_a_default_device():
    with torch.device("cuda"):
        assert_same_as_eager(lambda x: [x.cuda() + torch.ones(2), torch.rand(2, device=x.device)])
