"""Exports a model from one sample, and holds it to compat's own results on others."""

import io
import os
import warnings

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

EXPORTERS = {"dynamo": True, "torchscript": False}
# dynamo=True takes ten times as long, so some tests use it only if EVERY_EXPORT is set.
EVERY_EXPORT = bool(os.environ.get("EVERY_EXPORT"))
_ASKED_FOR = EXPORTERS if EVERY_EXPORT else {"torchscript": False}
BOTH_IF_ASKED = pytest.mark.parametrize("dynamo", _ASKED_FOR.values(), ids=_ASKED_FOR)


class Calls(torch.nn.Module):
    """A function of tensors, and the layers that it uses, as a model."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, *tensors):
        return tuple(tree_leaves(self.function(*tensors)))


def as_a_function(entry):
    """The projects call their extensions from autograd functions."""
    forward = staticmethod(lambda ctx, *args: entry(*args))
    return type("Entry", (torch.autograd.Function,), {"forward": forward}).apply


def exported(model, samples, dynamo, opset=18, **options):
    """Return the checked model of the first sample. Axes that vary among them are dynamic."""
    import onnx

    if dynamo and torch.__version__ < "2.9":
        pytest.skip("this torch is too old for dynamo=True")
    model = (model if isinstance(model, torch.nn.Module) else Calls(model)).eval()
    names = [f"input_{place}" for place in range(len(samples[0]))]
    varying = [
        [axis for axis in range(each[0].dim()) if len({x.shape[axis] for x in each}) > 1]
        for each in zip(*samples, strict=True)
    ]
    options |= {"input_names": names, "opset_version": opset, "dynamo": dynamo}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", ".* the graph may be wrong")
        if dynamo:
            shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in varying)
            options["dynamic_shapes"] = (shapes,) if isinstance(model, Calls) and shapes else shapes
            proto = torch.onnx.export(
                model, tuple(samples[0]), verbose=False, **options
            ).model_proto
        else:
            file, axes = io.BytesIO(), dict(zip(names, varying, strict=True))
            torch.onnx.export(model, tuple(samples[0]), file, dynamic_axes=axes, **options)
            proto = onnx.load_from_string(file.getvalue())
    assert not [each.message for each in caught if "may be wrong" in str(each.message)]
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in nodes_of(proto.graph)} <= {""}
    return proto


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def in_onnxruntime(proto):
    """Return the model as a function of tensors."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    used = {each.name for each in session.get_inputs()}

    def call(*tensors):
        named = {f"input_{place}": x.numpy(force=True) for place, x in enumerate(tensors)}
        found = session.run(None, {name: x for name, x in named.items() if name in used})
        return [torch.from_numpy(np.asarray(x)) for x in found]

    return call


def assert_exports(model, samples, dynamo, opset=18, **tolerances):
    """Export from the first sample, compare on all of them, and return the ONNX model."""
    proto = exported(model, samples, dynamo, opset)
    call = in_onnxruntime(proto)
    for sample in samples:
        with torch.no_grad():
            expected = tree_leaves(model(*sample))
        torch.testing.assert_close(call(*sample), expected, **tolerances)
        for output, x in zip(proto.graph.output, expected, strict=True):
            declared = zip(output.type.tensor_type.shape.dim, x.shape, strict=True)
            assert all(axis.dim_value == size for axis, size in declared if axis.dim_value), output
    return proto
