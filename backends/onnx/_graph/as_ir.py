"""Writes a program in `onnx_ir`'s classes, for onnxruntime and the exporter of `dynamo=True`."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import onnx_ir as ir
import onnxruntime
import torch
from torch import Tensor

from compat.backends.onnx._graph.program import OPSET, Program
from compat.backends.onnx._graph.values import DTYPES, Node, Value

_numbers = itertools.count()  # A loop's body shares its names with the whole model.


def written(
    program: Program, inputs: Sequence[Any], earlier: dict[Hashable, list[ir.Value]]
) -> tuple[list[ir.Node], list[ir.Value]]:
    """Return the program's new nodes on these inputs, and its outputs.

    It takes what it can from the `earlier` programs of the same graph, and adds its own to them.
    The exporter's optimiser takes a time that grows with the square of the number of nodes.
    """
    known = dict(zip(program.inputs, inputs, strict=True))

    def write(nodes: Sequence[Node]) -> list[ir.Node]:
        made = []
        for node in nodes:
            read = [None if value is None else known[value] for value in node.inputs]
            is_shared = nodes is program.nodes and node.kind not in ("Identity", "Loop")
            work = _work_of(node, read) if is_shared else None
            if work in earlier:
                known.update(zip(node.outputs, earlier[work], strict=True))
                continue
            attributes = dict(node.attributes)
            outputs = [_new_value(value) for value in node.outputs]
            if node.kind == "Constant":
                attributes["value"] = ir.tensor(attributes["value"])
            if node.body is not None:
                carried = [_new_value(value) for value in node.body.inputs]
                carried[0].shape = carried[1].shape = ir.Shape([])
                known.update(zip(node.body.inputs, carried, strict=True))
                inside = write(program.bodies[node])
                ends = [known[value] for value in node.body.outputs]
                attributes["body"] = ir.Graph(carried, ends, nodes=inside, name=_new_name())
            if is_shared:
                earlier[work] = outputs
            options = {"outputs": outputs, "version": OPSET, "name": _new_name()}
            made.append(ir.node(node.kind, read, attributes, **options))
            known.update(zip(node.outputs, outputs, strict=True))
        return made

    return write(program.nodes), [known[value] for value in program.outputs]


def _work_of(node: Node, inputs: Sequence[ir.Value | None]) -> Hashable:
    """Return what is equal for two nodes that give the same values."""
    if node.kind == "Constant":
        array = node.attributes["value"]
        return array.dtype, array.shape, array.tobytes()
    return node.kind, tuple(inputs), repr(node.attributes), len(node.dtypes)


def _new_name() -> str:
    return f"compat_{next(_numbers)}"


def _new_value(like: Value) -> ir.Value:
    return ir.Value(name=_new_name(), type=ir.TensorType(ir.DataType(DTYPES[like.dtype])))


def evaluated(program: Program, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Run the program in onnxruntime, and return its outputs on the first tensor's device."""
    inputs = [_new_value(value) for value in program.inputs]
    nodes, outputs = written(program, inputs, {})
    graph = ir.Graph(inputs, outputs, nodes=nodes, name="kernel", opset_imports={"": OPSET})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = ir.to_proto(ir.Model(graph, ir_version=8)).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    arrays = [tensor.numpy(force=True).copy() for tensor in tensors]
    found = session.run(
        None, {each.name: array for each, array in zip(inputs, arrays, strict=True)}
    )
    return [torch.from_numpy(array).to(tensors[0].device) for array in found]
