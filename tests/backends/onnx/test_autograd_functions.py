"""Exports of mmcv's autograd functions, once a subclass or a patch has altered them."""

import io
import warnings

import onnx
import pytest
import torch

from compat.mmcv import ops
from compat.mmcv.ops.roi_align import RoIAlignFunction

from ...facades.mmcv.autograd_functions import CALLS, CLASSES
from .exporting import Calls, assert_exports

SAMPLES = [
    (torch.randn(2, 3, side, 9), torch.tensor([[1, 0.5, 1, 9, 7], [0, 2, 3, 12, 11]])[:count])
    for side, count in ((8, 2), (11, 1))
]


def nodes_of(function, arguments):
    """Export a call with its tensors as the inputs, and return the nodes, which may be anyone's."""

    def call(*tensors):
        given = iter(tensors)
        return function(*[next(given) if torch.is_tensor(x) else x for x in arguments])

    file, tensors = io.BytesIO(), tuple(filter(torch.is_tensor, arguments))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Calls(call), tensors, file, opset_version=11, dynamo=False)
    return onnx.load_from_string(file.getvalue()).graph.node


def by_its_symbolic(parent):
    class Exported(parent):
        @staticmethod
        def symbolic(g, *args):
            return parent.symbolic(g, *args)

    return Exported


@pytest.mark.parametrize("name", CLASSES)
def test_a_symbolic_that_is_hung_on_a_class_stands_for_the_op(name, monkeypatch):
    """Some of the ops have no graph of their own, and none has one at this opset."""
    cls, arguments = CLASSES[name], CALLS[name][0]
    result = cls.apply(*arguments)
    count = 1 if torch.is_tensor(result) else len(result)

    def symbolic(g, *args):
        inputs = [x for x in args if isinstance(x, torch.Value)]
        return g.op("acme::Op", *inputs, outputs=count)

    monkeypatch.setattr(cls, "symbolic", symbolic, raising=False)
    assert [node.op_type for node in nodes_of(cls.apply, arguments)] == ["Op"]


@pytest.mark.parametrize("name", [name for name in CLASSES if hasattr(CLASSES[name], "symbolic")])
def test_an_inherited_symbolic_can_be_called(name):
    node = nodes_of(by_its_symbolic(CLASSES[name]).apply, CALLS[name][0])[-1]
    assert node.domain == ("" if name in ("RoIAlignFunction", "RoIPoolFunction") else "mmcv")
    assert len(node.input) >= 1


@pytest.mark.parametrize(("opset", "aligned"), [(11, True), (18, True), (18, False)])
def test_the_symbolic_of_roi_align_gives_its_results(opset, aligned):
    align = by_its_symbolic(RoIAlignFunction).apply
    assert_exports(lambda *x: align(*x, (2, 3), 0.5, 0, "avg", aligned), SAMPLES, False, opset)


def test_another_forward_is_exported_and_not_the_inherited_symbolic(dynamo, monkeypatch):
    forward = RoIAlignFunction.forward
    monkeypatch.setattr(RoIAlignFunction, "forward", lambda *args: forward(*args).relu())
    proto = assert_exports(ops.RoIAlign(2, 0.5), SAMPLES, dynamo)
    assert "Relu" in {node.op_type for node in proto.graph.node}
