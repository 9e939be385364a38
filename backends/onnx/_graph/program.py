"""Puts a graph's nodes in order, for whatever writes them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from compat.backends.onnx._graph.values import Node, Value

OPSET = 18


@dataclass
class Program:
    """A graph's inputs and outputs, and its operators, each of which comes after those it reads."""

    inputs: list[Value]
    outputs: Sequence[Value]
    nodes: list[Node] = field(default_factory=list)
    bodies: dict[Node, list[Node]] = field(default_factory=dict)  # The operators inside each loop.

    def all_nodes(self) -> Iterator[Node]:
        """Yield every operator, those inside loops too."""
        yield from self.nodes
        for nodes in self.bodies.values():
            yield from nodes


def program_of(outputs: Sequence[Value]) -> Program:
    """Return the program that computes these values, with each node in the outermost place."""
    order, program = _in_order(outputs), Program([], outputs)
    loops = [node for node in order if node.body is not None]  # An inner one comes first.
    owners: dict[Node, set[Node]] = {}  # The loops on whose state a node depends.
    for loop in loops:
        assert loop.body is not None
        program.bodies[loop] = []
        owners |= {value.node: {loop} for value in loop.body.inputs}
        # A body must end in nodes of its own, even for a state that it does not change.
        owners |= {value.node: {loop} for value in loop.body.outputs}
    for node in order:
        read = [owners[value.node] for value in _read_by(node)]
        owners[node] = owners.get(node, set()).union(*read) - {node}
        if node.kind == "Input":
            program.inputs += node.outputs
        elif node.kind != "Carried":
            innermost = min(owners[node], key=loops.index, default=None)
            (program.nodes if innermost is None else program.bodies[innermost]).append(node)
    return program


def _read_by(node: Node) -> list[Value]:
    inside = [] if node.body is None else node.body.outputs
    return [value for value in (*node.inputs, *inside) if value is not None]


def _in_order(outputs: Sequence[Value]) -> list[Node]:
    """Return the nodes behind the values, without recursion, since a graph can be deep."""
    done: dict[Node, None] = {}
    waiting = [value.node for value in reversed(outputs)]
    while waiting:
        missing = [value.node for value in _read_by(waiting[-1]) if value.node not in done]
        if missing:
            waiting += reversed(missing)
        else:
            done[waiting.pop()] = None
    return list(done)
