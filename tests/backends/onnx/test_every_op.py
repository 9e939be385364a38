"""Every op's samples are exported, and the graphs are held to what the support table says."""

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from compat._ops import all_ops
from compat.dispatch import Draw, backends

from ...migration.test_generated import tool
from .exporting import BOTH_IF_ASKED, assert_exports, exported, nodes_of

CANN = tool("cann_operators")
OPS = {name: op for name, op in all_ops().items() if name in backends()["onnx"].kernels}


def is_filled(op, args):
    """torch's exporter crashes on some samples that are empty. A geometry is told by its result."""
    tensors = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
    return all(x.numel() for x in tensors or tree_leaves(op.function(*args)))


def as_a_model(op, most=None):
    """Return a function that makes the samples' calls, and all their tensors as its inputs."""
    samples = [make(Draw(torch.float32)) for make in op.samples.values()]
    leaves, shape = tree_flatten([args for args in samples if is_filled(op, args)][:most])
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def model(*tensors):
        given = dict(zip(places, tensors, strict=True))
        calls = tree_unflatten([given.get(*each) for each in enumerate(leaves)], shape)
        results = tree_leaves([op.function(*args) for args in calls])
        return [x for x in results if isinstance(x, torch.Tensor)]

    return model, [[leaves[place].detach().contiguous() for place in places]]


def not_found_in(graph):
    nodes = list(nodes_of(graph))
    read = {name for node in nodes for name in node.input} | {each.name for each in graph.output}
    missing = {node.op_type for node in nodes} - CANN["FOUND"]
    for node in nodes:
        if node.op_type == "Unique":  # Its plug-in says that it lacks these two.
            if any(attribute.name == "axis" for attribute in node.attribute):
                missing.add("Unique's axis")
            if read & set(node.output[1:2]):
                missing.add("Unique's indices")
    return missing


@BOTH_IF_ASKED
@pytest.mark.parametrize("name", OPS)
def test_the_table_names_the_operators_that_cann_lacks(name, dynamo):
    graph = exported(*as_a_model(OPS[name]), dynamo).graph
    assert not_found_in(graph) == CANN["NOT_FOUND"].get(name, set())


def test_the_table_names_only_ops_that_export():
    assert set(CANN["NOT_FOUND"]) <= set(OPS)


@BOTH_IF_ASKED
@pytest.mark.parametrize("name", OPS)
def test_the_default_opset_gives_the_same_results(name, dynamo):
    model, samples = as_a_model(OPS[name], most=1)
    opset = None if torch.__version__ >= "2.8" else 18  # At 17, no scatter takes maxima.
    assert_exports(model, samples, dynamo, opset, rtol=1e-4, atol=1e-4, equal_nan=True)
