"""The functions under TorchScript, the compilers and `torch.func`, and as `torch.ops`."""

import io
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from compat import torch_scatter as ts
from compat.torch_scatter.utils import broadcast

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")

INDEX, INDPTR = torch.tensor([0, 0, 1, 3, 3]), torch.tensor([0, 2, 3, 3, 5])


@pytest.mark.parametrize("name", ts.__all__)
@pytest.mark.torchscript
def test_every_function_can_be_scripted(name):
    function = getattr(ts, name)
    src = torch.randn(4 if name.startswith("gather") else 5, requires_grad=True)
    arguments = src, INDPTR if name.endswith("csr") else INDEX
    results = [run(*arguments) for run in (torch.jit.script(function), function)]
    assert_close(*results)
    values = [result[0] if isinstance(result, tuple) else result for result in results]
    assert_close(*[torch.autograd.grad(each.square().sum(), src) for each in values])


@pytest.mark.torchscript
def test_a_saved_script_keeps_a_call_that_only_writes_to_out():
    def totals(src, index):
        out = torch.zeros(4)
        ts.scatter_add(src, broadcast(index, src, 0), out=out)
        return out

    file = io.BytesIO()
    torch.jit.save(torch.jit.script(totals), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    for _ in range(3):  # It is optimised after its first runs.
        assert loaded(torch.ones(5), INDEX).tolist() == [2, 1, 0, 2]


class Pools(torch.nn.Module):
    def forward(self, src, index, indptr):
        count = indptr.shape[0] - 1
        largest, winners = ts.scatter_max(src, index, 0, dim_size=count)
        means = ts.scatter_mean(ts.scatter_softmax(src, index, 0, count), index, 0, dim_size=count)
        pooled = ts.scatter_add(src, index, 0, ts.segment_csr(src, indptr, reduce="min") + means)
        return ts.gather_coo(pooled * largest, index), winners


def inputs(rows, count):
    index = torch.randint(count, (rows,)).sort().values
    indptr = torch.searchsorted(index, torch.arange(count + 1))
    return torch.randn(rows, 6, requires_grad=True), index, indptr


@pytest.mark.only_backend("cpu", "reference")
def test_one_compiled_graph_serves_any_size_and_keeps_its_checks(backend):
    torch.compiler.reset()
    compiler = "aot_eager" if backend == "cpu" else "eager"  # Only the C++ brings its own backward.
    compiled = torch.compile(Pools(), fullgraph=True, dynamic=True, backend=compiler)
    for turn, sizes in enumerate([(20, 7), (33, 9)]):
        src, index, indptr = inputs(*sizes)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            results = [run(src, index, indptr) for run in (compiled, Pools())]
        assert_close(*results)
        assert_close(*[torch.autograd.grad(values.sum(), src) for values, _ in results])
    with pytest.raises(ValueError, match="index must lie in"):
        compiled(src, index + 9, indptr)


def test_an_exported_program_serves_any_number_of_rows():
    rows = {0: torch.export.Dim("rows")}
    program = torch.export.export(Pools(), inputs(20, 7), dynamic_shapes=[rows, rows, None])
    others = inputs(33, 7)
    assert_close(program.module()(*others), Pools()(*others))


def test_a_mean_works_under_vmap_and_forward_mode():
    def means(src):
        return ts.scatter_mean(src, INDEX, dim_size=4)

    src = torch.randn(3, 5)
    assert_close(torch.func.vmap(means)(src), means(src))
    assert_close(torch.func.jacfwd(means)(src[0]), means(torch.eye(5)).T)


@pytest.mark.parametrize("beside", ["nothing", "a broken build"])
def test_installed_it_has_the_originals_paths_metadata_and_ops(beside, tmp_path):
    if beside == "a broken build":
        (tmp_path / "torch_scatter").mkdir()
        (tmp_path / "torch_scatter" / "__init__.py").write_text("raise OSError")
        (tmp_path / "torch_scatter" / "_scatter_cpu.so").write_text("not a library")
    program = """
import sys
sys.path.insert(0, sys.argv[1])
import compat
compat.install(["torch_scatter"])
from importlib.metadata import version
import torch
load, loaded = torch.ops.load_library, []
torch.ops.load_library = lambda path: loaded.append(path) or load(path)
import torch_scatter
from torch_scatter.composite.softmax import scatter_softmax
from torch_scatter.scatter import scatter_max
from torch_scatter.segment_coo import gather_coo
from torch_scatter.segment_csr import gather_csr
from torch_scatter.utils import broadcast

assert not loaded, "a build for another torch could crash the import"
assert torch_scatter is compat.torch_scatter
assert all(map(callable, [torch_scatter.scatter, torch_scatter.segment_csr]))
assert version("torch-scatter") == torch_scatter.__version__ == "2.1.2"
src, index = torch.tensor([1.0, 5, 2]), torch.tensor([0, 0, 2])
values, winners = torch.ops.torch_scatter.scatter_max(src, index, 0, None, None)
assert (values.tolist(), winners.tolist()) == ([5, 0, 2], [1, 3, 2])
assert torch.ops.torch_scatter.segment_sum_csr(src, index, None).tolist() == [0, 6]
assert torch.ops.torch_scatter.cuda_version() == -1
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
