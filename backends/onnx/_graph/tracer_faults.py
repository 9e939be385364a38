"""Warns of two things in a model's own code that `dynamo=False` gets wrong without a word.

Its tracer knows nothing of shared memory. The exporter mends a write to `x[...]` afterwards, if the
slices are on the line of the write, and outside any autograd function. After any other write, the
graph reads the tensors that share its memory as they were before.

It also gives an autograd function's results in the order in which they were made.
"""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from compat._base.torch_private import once_traced

_SLICES = {"aten::select", "aten::slice"}
_VIEW_NAMES = """
    alias chunk detach expand flatten narrow numpy_T permute reshape select slice split
    split_with_sizes squeeze t transpose unbind unsqueeze view view_as
"""
_VIEWS = {"prim::ListUnpack", *(f"aten::{name}" for name in _VIEW_NAMES.split())}
_READS_NO_VALUE = {"aten::numel", "aten::size"}
_FRAME = re.compile(r"^(.+)\((\d+)\): ", re.MULTILINE)


@dataclass
class _Tensor:
    """One tensor of the model, to which each write in place gives a new value of the graph."""

    base: "_Tensor | None" = None
    slicing: Any = None  # The node that cut it from its base, if that was a slice.
    missed: str | None = None  # The line of a write that its value lacks.
    views: "list[_Tensor]" = field(default_factory=list)


def watch_the_trace() -> None:
    """Have the graph that is being traced searched once it is whole."""
    once_traced(_warn)


def _warn(graph: Any) -> None:
    lines = _lost_writes(graph, is_mended=True)
    faults = [f"misses the write to a view or slice at {line}" for line in lines]
    faults += [f"swaps the results of the autograd function {name}" for name in _swapped(graph)]
    for fault in dict.fromkeys(faults):
        message = f"with dynamo=False, the graph may be wrong: it {fault}; use dynamo=True"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _swapped(graph: Any) -> Iterator[str]:
    """Yield each function whose results are out of order, if their dtypes or shapes show it."""
    for node in filter(_is_inlined, graph.nodes()):
        if (results := node.output().type()).kind() == "TupleType":
            wanted = list(map(_form_of, results.elements()))
            made = [_form_of(value.type()) for value in node.g("Subgraph").outputs()]
            if made != wanted and sorted(made) == sorted(wanted):
                yield node.pyname()


def _form_of(tensor_type: Any) -> str:
    return f"{tensor_type.scalarType()} {tensor_type.sizes()}"


def _lost_writes(graph: Any, is_mended: bool) -> Iterator[str]:
    """Yield the line of each write that a later read of the graph misses."""
    tensors: dict[int, _Tensor] = {}
    for node in [*graph.nodes(), graph.return_node()]:
        kind = node.kind()
        read = [tensors.setdefault(value.unique(), _Tensor()) for value in node.inputs()]
        if kind in _VIEWS:
            for value in node.outputs():
                slicing = node if kind in _SLICES else None
                tensors[value.unique()] = _Tensor(read[0], slicing, read[0].missed)
                read[0].views.append(tensors[value.unique()])
        elif kind.endswith("_") and not kind.endswith("__"):
            yield from (each.missed for each in read[1:] if each.missed)
            _write(read[0], _line_of(node), is_mended)
            tensors[node.output().unique()] = read[0]
        elif kind not in _READS_NO_VALUE:
            yield from (each.missed for each in read if each.missed)
        if _is_inlined(node):
            yield from _lost_writes(node.g("Subgraph"), is_mended=False)


def _write(tensor: _Tensor, line: str, is_mended: bool) -> None:
    """Note which of the tensors that surely overlap `tensor` miss a write to it."""
    waiting, tensor.views = tensor.views, []
    for view in waiting:
        view.missed = view.missed or line
        waiting += view.views
    while tensor.base is not None:
        is_mended = is_mended and tensor.slicing is not None and _line_of(tensor.slicing) == line
        tensor = tensor.base
        if not is_mended:
            tensor.missed = tensor.missed or line


def _is_inlined(node: Any) -> bool:
    """Tell whether a node is an autograd function that is exported by what its `forward` does."""
    if node.kind() != "prim::PythonOp" or not node.hasAttribute("Subgraph"):
        return False
    return getattr(node.pyobj().__self__, "symbolic", None) is None


def _line_of(node: Any) -> str:
    frames = _FRAME.findall(node.sourceRange())
    return next((f"{file}:{line}" for file, line in frames if "/torch/" not in file), "")
