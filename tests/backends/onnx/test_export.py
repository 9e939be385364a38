"""What holds for every export, whichever ops the model has."""

import pytest
import torch

import compat
import compat.transformer_engine.pytorch as te
from compat import torch_cluster
from compat.backends.onnx._graph import arange, constant, given, loop, number, op, run, where
from compat.flash_attn import flash_attn_func
from compat.mmcv import ops
from compat.mx_driving import multi_scale_deformable_attn

from ...docs.pages import PAGES, blocks
from .exporting import Calls, assert_exports, exported


@pytest.mark.parametrize("opset", [18, None])
def test_layers_and_loops_export_with_no_call_first(dynamo, opset):
    norm = te.RMSNorm(3)
    torch.nn.init.normal_(norm.weight)
    model = Calls(lambda cloud: (norm(cloud), ops.furthest_point_sample(cloud, 5)), norm)
    samples = [[torch.randn(*sizes, 3)] for sizes in ((2, 9), (3, 40), (1, 6), (0, 7))]
    with compat.trace() as trace:
        exported(model, samples, dynamo, opset)
    assert {call.backend for call in trace.calls} == {"onnx"}
    assert_exports(model, samples, dynamo, opset)


def test_the_oldest_default_opset_works():
    norm = te.RMSNorm(3)
    assert_exports(norm, [[torch.randn(2, 3)], [torch.randn(5, 3)]], dynamo=False, opset=17)
    with pytest.raises(NotImplementedError, match="rms_norm needs opset_version=18 or later"):
        exported(norm, [[torch.randn(2, 3)]], dynamo=False, opset=11)


def test_an_old_torch_is_told_which_exporter_to_use(monkeypatch):
    if torch.__version__ >= "2.9":
        monkeypatch.setattr("compat._base.exporting._DYNAMO_IS_TOO_OLD", True)
    with pytest.raises(Exception, match=r"need torch 2\.9 or later; export with dynamo=False"):
        torch.onnx.export(te.RMSNorm(3).eval(), (torch.randn(2, 3),), dynamo=True, verbose=False)


def test_an_op_without_a_graph_is_named(dynamo):
    def model(logits, labels):
        return ops.softmax_focal_loss(logits, labels)

    with pytest.raises(Exception, match="softmax_focal_loss cannot be exported to ONNX"):
        exported(model, [[torch.randn(2, 3), torch.tensor([0, 2])]], dynamo)


def test_a_program_that_was_exported_earlier_is_refused_with_the_remedy():
    voxelize = ops.Voxelization([1, 1, 1], [0, 0, 0, 4, 4, 4], -1)
    program = torch.export.export(voxelize, (torch.rand(5, 3),))
    with pytest.raises(Exception, match=r"give torch\.onnx\.export the model itself"):
        torch.onnx.export(program, dynamo=True, verbose=False)


@pytest.mark.parametrize("opset", [18, 20])
def test_nested_loops_dynamic_sizes_and_renamed_modes(dynamo, opset):
    def graph(maps):
        x = given(maps)
        total = x.flatten().sum(0)

        def outer(step, sums):
            return loop(step + 1, [sums], lambda inner, value: [value + total * inner.float()])

        (sums,) = loop(number(maps.shape[2]), [constant(0.0)], outer, lambda sums: sums < 1e9)
        sampled = op("GridSample", x, constant([[[[0.3, -0.2]]]]), mode="bilinear")
        rows = (where(arange(x.size(2)) % 2 > 0, x[0, 0, :, 0], 0.0) > 0.5).nonzero()
        return run(sums, ()), run(sampled, (1, 1, 1, 1)), run(rows, ["rows"]) * 2

    def formula(maps):
        count, grid = maps.shape[2], torch.tensor([[[[0.3, -0.2]]]])
        sums = maps.sum() * sum(inner for step in range(count) for inner in range(step + 1))
        rows = [2 * row for row in range(1, count, 2) if maps[0, 0, row, 0] > 0.5]
        sampled = torch.nn.functional.grid_sample(maps, grid, align_corners=False)
        return [sums, sampled, torch.tensor(rows, dtype=torch.int64)]

    samples = [[torch.rand(1, 1, rows, 4)] for rows in (6, 9, 1)]
    for (maps,) in samples:
        torch.testing.assert_close(list(graph(maps)), formula(maps))
    assert_exports(graph, samples, dynamo, opset)


def levels(count):
    shapes, starts = torch.tensor([[2, 2]] * count), 4 * torch.arange(count)
    places, weights = torch.rand(1, 3, 1, count, 2, 2), torch.rand(1, 3, 1, count, 2)
    return torch.randn(1, 4 * count, 1, 2), shapes, starts, places, weights


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: flash_attn_func(x, x, x), lambda depth: [torch.randn(1, 3, 2, depth)]),
        (multi_scale_deformable_attn, levels),
        (lambda x: torch_cluster.nearest(x, x[:3]), lambda width: [torch.randn(9, width)]),
    ],
    ids=["head depth", "levels", "coordinates"],
)
def test_a_constant_size_that_was_marked_as_dynamic_fails_in_the_runtime(function, inputs):
    import onnxruntime

    samples = inputs(2), inputs(4)
    session = onnxruntime.InferenceSession(exported(function, samples, False).SerializeToString())
    same, wider = ({f"input_{at}": x.numpy() for at, x in enumerate(each)} for each in samples)
    torch.testing.assert_close(torch.from_numpy(session.run(None, same)[0]), function(*samples[0]))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, wider)


def test_the_backend_refuses_to_train():
    with compat.use_backend("onnx"):
        y = te.RMSNorm(3)(torch.randn(2, 3))
    with pytest.raises(NotImplementedError, match="no gradients"):
        y.sum().backward()


@pytest.mark.skipif(torch.__version__ < "2.9", reason="it uses dynamo=True")
def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (page,) = (page for page in PAGES if page.name == "deploy.md")
    exec("\n".join(blocks(page.read_text(), "python")), {})
    assert (tmp_path / "head.onnx").exists()
