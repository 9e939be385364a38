"""Writes a program in `onnx_ir`'s classes, for onnxruntime and the exporter of `dynamo=True`."""

import itertools
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import onnxruntime
import torch
from torch import Tensor

from compat.backends.onnx._graph.program import OPSET, Program
from compat.backends.onnx._graph.values import DTYPES, Node, Value

_numbers = itertools.count()  # A loop's body shares its names with the whole model.


def written(program: Program, inputs: Sequence[Any]) -> tuple[list[ir.Node], list[ir.Value]]:
    """Return the program's nodes on these inputs, and its outputs."""
    known = dict(zip(program.inputs, inputs, strict=True))

    def write(nodes: Sequence[Node]) -> list[ir.Node]:
        made = []
        for node in nodes:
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
            read = [None if value is None else known[value] for value in node.inputs]
            options = {"outputs": outputs, "version": OPSET, "name": _new_name()}
            made.append(ir.node(node.kind, read, attributes, **options))
            known.update(zip(node.outputs, outputs, strict=True))
        return made

    return write(program.nodes), [known[value] for value in program.outputs]


def _new_name() -> str:
    return f"compat_{next(_numbers)}"


def _new_value(like: Value) -> ir.Value:
    return ir.Value(name=_new_name(), type=ir.TensorType(ir.DataType(DTYPES[like.dtype])))


def evaluated(program: Program, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Run the program in onnxruntime, and return its outputs on the first tensor's device."""
    inputs = [_new_value(value) for value in program.inputs]
    nodes, outputs = written(program, inputs)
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
