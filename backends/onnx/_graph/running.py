"""Turns a graph into tensors: in whichever exporter is at work, or else in onnxruntime."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.exporting import exported_op, untraced
from compat._base.torch_private import (
    add_onnx_nodes,
    dynamo_onnx_registry,
    is_jit_tracing,
    onnx_graph_notes,
)
from compat.backends.onnx._graph.inputs import guarded
from compat.backends.onnx._graph.program import Program, program_of
from compat.backends.onnx._graph.tracer_faults import watch_the_trace
from compat.backends.onnx._graph.values import Value, renamed

# A size of a tensor that the kernel was given, or a name for one that only the data decides.
Extent = int | torch.SymInt | str


class Result(NamedTuple):
    """A value, with the shape that it will have and the dtype in which it is wanted."""

    value: Value
    shape: Sequence[Extent]
    dtype: torch.dtype | None = None


def run(value: Value, shape: Sequence[Extent], dtype: torch.dtype | None = None) -> Tensor:
    """Return a graph's one result."""
    return run_all(Result(value, shape, dtype))[0]


def run_all(*results: Result, feed_layers: bool = False) -> tuple[Tensor, ...]:
    """Return a graph's results. Axes that have the same name have the same size.

    If they `feed_layers`, `dynamo=True` is told that no such axis is empty, because torch's batch
    norm asks. The graph that it writes takes an empty one all the same.
    """
    program = program_of([renamed(x) for x in guarded([result.value for result in results])])
    inputs = [tensor for value in program.inputs if (tensor := value.node.tensor) is not None]
    if not inputs:
        raise ValueError("a graph needs an input")
    if torch.compiler.is_compiling() and (registry := dynamo_onnx_registry()) is not None:
        tensors = _as_one_op(registry, program, inputs, results, int(feed_layers))
    else:
        call = _Call(program, results)
        tensors = [_Run.apply(call, place, *inputs) for place in range(len(results))]  # type: ignore[no-untyped-call]
        if is_jit_tracing():
            watch_the_trace()
        else:
            _check_shapes(tensors, results)
    return tuple(
        x if result.dtype in (None, x.dtype) else x.to(result.dtype)
        for x, result in zip(tensors, results, strict=True)
    )


def _check_shapes(tensors: Sequence[Tensor], results: Sequence[Result]) -> None:
    """Hold a kernel to the shapes that it declares, which `dynamo=True` takes on trust."""
    named: dict[str, int] = {}
    for tensor, result in zip(tensors, results, strict=True):
        sizes = zip(result.shape, tensor.shape, strict=True)
        wanted = [
            named.setdefault(size, real) if isinstance(size, str) else size for size, real in sizes
        ]
        if wanted != list(tensor.shape):
            raise RuntimeError(f"a graph gave the shape {list(tensor.shape)}, and not {wanted}")


class _Call:
    """What a call's results share, in a form that the tracer passes on as it is."""

    def __init__(self, program: Program, results: Sequence[Result]) -> None:
        self.program, self.name = program, exported_op.get()
        # While the tracer is at work, a tensor's sizes are tensors too.
        self.shapes = [
            [size if isinstance(size, int) else None for size in result.shape] for result in results
        ]
        self.evaluated: Sequence[Tensor] = ()
        self.written: Sequence[Any] = ()


class _Run(torch.autograd.Function):
    """Gives one result of a call. With more, torch fails inside a model's own autograd function."""

    @staticmethod
    def forward(ctx: Any, call: _Call, place: int, *tensors: Tensor) -> Tensor:
        from compat.backends.onnx._graph.as_ir import evaluated

        with untraced():
            call.evaluated = call.evaluated or evaluated(call.program, tensors)
        # The tracer looks inside too, and wants to have seen the result.
        return call.evaluated[place].clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise NotImplementedError("the onnx backend is for inference, and has no gradients")

    @staticmethod
    def symbolic(graph: Any, call: _Call, place: int, *inputs: Any) -> Any:
        from compat.backends.onnx._graph.as_torchscript import with_own_sizes, written

        call.written = call.written or written(call.program, graph, inputs, call.name)
        dtype = call.program.outputs[place].dtype
        return with_own_sizes(graph, call.written[place], dtype, call.shapes[place])


# The exporter traces a whole model before it translates any op, so each op holds a key to these.
_programs: dict[int, tuple[Program, list[int]]] = {}
_keys = itertools.count()
_library = torch.library.Library("npu_compat", "FRAGMENT")
_library.define("onnx_graph(Tensor[] inputs, SymInt[] sizes, int[] names, int key) -> Tensor[]")


def _as_one_op(
    registry: Any, program: Program, inputs: Sequence[Tensor], results: Sequence[Result], least: int
) -> Sequence[Tensor]:
    """Trace the program as one op, and tell the exporter how to translate that."""
    traced = torch.ops.npu_compat.onnx_graph.default
    if not registry.is_registered(traced):
        registry.register_op(traced, _translate)
    key = next(_keys)
    _programs[key] = program, [len(result.shape) for result in results]
    extents = [size for result in results for size in result.shape]
    texts = [size for size in extents if isinstance(size, str)]
    names = [texts.index(size) if isinstance(size, str) else -1 for size in extents]
    sizes = [least if isinstance(size, str) else size for size in extents]
    detached = [x.detach() if x.requires_grad else x for x in inputs]
    tensors: Sequence[Tensor] = traced(detached, sizes, names, key)
    return tensors


def _evaluate(inputs: list[Tensor], sizes: list[int], names: list[int], key: int) -> list[Tensor]:
    from compat.backends.onnx._graph.as_ir import evaluated

    return evaluated(_programs[key][0], inputs)


def _fake(inputs: list[Tensor], sizes: list[int], names: list[int], key: int) -> list[Tensor]:
    program, ranks = _programs[key]
    least = {name: size for name, size in zip(names, sizes, strict=True) if name >= 0}
    unknown = {name: torch.library.get_ctx().new_dynamic_size(min=least[name]) for name in least}
    extents = (unknown.get(name, size) for name, size in zip(names, sizes, strict=True))
    return [
        inputs[0].new_empty(list(itertools.islice(extents, rank)), dtype=value.dtype)
        for value, rank in zip(program.outputs, ranks, strict=True)
    ]


def _translate(inputs: Sequence[Any], sizes: Any, names: Any, key: int) -> Sequence[Any]:
    from compat.backends.onnx._graph.as_ir import written

    nodes, outputs = written(_programs[key][0], inputs, onnx_graph_notes())
    add_onnx_nodes(nodes)
    return outputs


_library.impl("onnx_graph", _evaluate, "CompositeExplicitAutograd")
torch.library.register_fake("npu_compat::onnx_graph", _fake, lib=_library)
