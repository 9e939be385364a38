"""Writes a program into the graph of the exporter of `dynamo=False`."""

from collections.abc import Sequence
from typing import Any

import onnx
import torch

from compat._base.torch_private import add_onnx_loop, traced_type
from compat.backends.onnx._graph.program import OPSET, Program
from compat.backends.onnx._graph.values import END, Node

# This exporter's default in torch 2.6 is 17.
_OLDEST_OPSET = 17
_SUFFIXES = {int: "i", bool: "i", float: "f", str: "s"}
_MODES_FROM_OPSET_20 = {"bilinear": "linear", "bicubic": "cubic"}
_AXES_WERE_AN_ATTRIBUTE = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd")


def written(program: Program, graph: Any, inputs: Sequence[Any], name: str) -> list[Any]:
    """Add the program of the op `name` to the exporter's `graph`, and return its outputs."""
    if graph.opset < _OLDEST_OPSET or not all(
        _fits(node, graph.opset) for node in program.all_nodes()
    ):
        raise NotImplementedError(
            f"compat's {name} needs opset_version={OPSET} or later, not {graph.opset}"
        )
    known = dict(zip(program.inputs, inputs, strict=True))

    def write(into: Any, nodes: Sequence[Node]) -> None:
        for node in nodes:
            read = [_absent(into) if value is None else known[value] for value in node.inputs]
            if node.body is None:
                made = _add(into, node, read)
            else:
                made = add_onnx_loop(into, read, lambda *body, node=node: write_body(node, *body))
            known.update(zip(node.outputs, made, strict=True))

    def write_body(node: Node, into: Any, carried: Sequence[Any]) -> list[Any]:
        assert node.body is not None
        known.update(zip(node.body.inputs, carried, strict=True))
        write(into, program.bodies[node])
        return [known[value] for value in node.body.outputs]

    write(graph, program.nodes)
    return [known[value] for value in program.outputs]


def with_own_sizes(graph: Any, output: Any, dtype: torch.dtype, shape: list[int | None]) -> Any:
    """Return an output whose dynamic axes, those that are `None`, are not mistaken for others.

    The exporter can give unrelated axes one name, which a runtime then takes to be equal, but it
    names those of a slice afresh. Where it has inferred no axes, it would take the sample's sizes.
    """
    if axes := [axis for axis, size in enumerate(shape) if size is None]:
        lists = [0] * len(axes), [END] * len(axes), axes
        bounds = [graph.op("Constant", value_t=torch.tensor(each, device="cpu")) for each in lists]
        output = graph.op("Slice", output, *bounds)
    if output.type().dim() is None:
        output.setType(traced_type(dtype, shape))
    return output


def _fits(node: Node, opset: int) -> bool:
    """Tell whether a node can be written at this opset."""
    if opset >= OPSET or node.kind in _AXES_WERE_AN_ATTRIBUTE:
        return True
    if node.kind in ("ScatterElements", "ScatterND"):
        return node.attributes.get("reduction") not in ("max", "min")
    if node.kind == "Pad":
        return len(node.inputs) < 4
    return bool(onnx.defs.get_schema(node.kind, OPSET).since_version <= opset)


def _absent(graph: Any) -> Any:
    value = graph.op("prim::Constant")
    value.setType(torch.OptionalType.ofTensor())
    return value


def _add(graph: Any, node: Node, inputs: list[Any]) -> Sequence[Any]:
    attributes = dict(node.attributes)
    if node.kind == "Constant":
        return [graph.op("Constant", value_t=torch.from_numpy(attributes["value"].copy()))]
    if node.kind == "Unsqueeze":
        # As it folds constants, the exporter writes over negative axes, so none may be shared.
        assert node.inputs[1] is not None
        inputs = [inputs[0], *_add(graph, node.inputs[1].node, [])]
    if node.kind == "GridSample" and graph.opset >= 20 and "mode" in attributes:
        attributes["mode"] = _MODES_FROM_OPSET_20.get(attributes["mode"], attributes["mode"])
    if node.kind in _AXES_WERE_AN_ATTRIBUTE and graph.opset < 18 and len(inputs) == 2:
        axes = node.inputs[1]
        assert axes is not None
        attributes["axes"], inputs = axes.node.attributes["value"].tolist(), inputs[:1]
    typed = {
        f"{key}_{_SUFFIXES[type(value[0] if isinstance(value, list) else value)]}": value
        for key, value in attributes.items()
    }
    made = graph.op(node.kind, *inputs, outputs=len(node.dtypes), **typed)
    return made if isinstance(made, tuple) else [made]
