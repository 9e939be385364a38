"""The values of a graph, with the operators of a tensor."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import torch
from torch import Tensor

# The numbers by which ONNX knows them.
DTYPES = {torch.float32: 1, torch.int32: 6, torch.int64: 7, torch.bool: 9}
END = 2**63 - 1
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"}

Operand: TypeAlias = "Value | float"
Size: TypeAlias = "Value | int"
_Index: TypeAlias = "int | slice | EllipsisType | None"


@dataclass(eq=False)
class Node:
    """One operator, or else an `Input` of the graph or a `Carried` value of a loop's body."""

    kind: str
    inputs: Sequence["Value | None"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    dtypes: Sequence[torch.dtype] = ()  # Those of its outputs.
    tensor: Tensor | None = None  # What an `Input` stands for.
    body: "Body | None" = None

    @property
    def outputs(self) -> list["Value"]:
        """The values that it gives."""
        return [Value(self, place) for place in range(len(self.dtypes))]


@dataclass
class Body:
    """One round of a `Loop`, with its inputs and outputs in ONNX's order."""

    inputs: Sequence["Value"]
    outputs: Sequence["Value"]


@dataclass(frozen=True)
class Value:
    """A tensor in a graph, of which only the dtype is known.

    A Python number takes the dtype of the value that it meets. Two values need the same dtype.
    """

    node: Node
    place: int = 0

    @property
    def dtype(self) -> torch.dtype:
        """One of float32, int32, int64 and bool."""
        return self.node.dtypes[self.place]

    def __bool__(self) -> bool:
        raise TypeError("a graph's value is not known until the graph runs")

    def __add__(self, other: Operand) -> "Value":
        return elementwise("Add", self, other)

    def __radd__(self, other: float) -> "Value":
        return elementwise("Add", other, self)

    def __sub__(self, other: Operand) -> "Value":
        return elementwise("Sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return elementwise("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return elementwise("Mul", self, other)

    def __rmul__(self, other: float) -> "Value":
        return elementwise("Mul", other, self)

    def __truediv__(self, other: Operand) -> "Value":
        return elementwise(
            "Div", self.float(), other.float() if isinstance(other, Value) else other
        )

    def __rtruediv__(self, other: float) -> "Value":
        return elementwise("Div", other, self.float())

    def __floordiv__(self, other: Size) -> "Value":
        """Divide integers that are not negative. ONNX rounds other quotients towards 0."""
        return elementwise("Div", self, other)

    def __mod__(self, other: Size) -> "Value":
        return elementwise("Mod", self, other)

    def __neg__(self) -> "Value":
        return op("Neg", self)

    def __matmul__(self, other: "Value") -> "Value":
        return elementwise("MatMul", self, other)

    def __lt__(self, other: Operand) -> "Value":
        return elementwise("Less", self, other)

    def __le__(self, other: Operand) -> "Value":
        return elementwise("LessOrEqual", self, other)

    def __gt__(self, other: Operand) -> "Value":
        return elementwise("Greater", self, other)

    def __ge__(self, other: Operand) -> "Value":
        return elementwise("GreaterOrEqual", self, other)

    def eq(self, other: Operand) -> "Value":
        """Compare element by element. `==` tells whether two values are the same one."""
        return elementwise("Equal", self, other)

    def __and__(self, other: "Value") -> "Value":
        return elementwise("And", self, other)

    def __or__(self, other: "Value") -> "Value":
        return elementwise("Or", self, other)

    def __invert__(self) -> "Value":
        return op("Not", self)

    def __getitem__(self, key: "_Index | tuple[_Index, ...]") -> "Value":
        """Index by ints, slices, `None` and `...`. A slice's ends may be scalar values."""
        parts = key if isinstance(key, tuple) else (key,)
        cut = next((place for place, part in enumerate(parts) if part is ...), len(parts))
        value, axis = self, 0
        for part in parts[:cut]:
            value, axis = value._indexed(part, axis), axis + (not isinstance(part, int))
        axis = -1
        for part in reversed(parts[cut + 1 :]):
            value, axis = value._indexed(part, axis), axis - (not isinstance(part, int))
        return value

    def _indexed(self, part: _Index, axis: int) -> "Value":
        if part is None:
            return op("Unsqueeze", self, constant([axis]))
        if isinstance(part, int):
            return self.take(constant(part), axis)
        assert isinstance(part, slice)
        if part.start is None and part.stop is None and part.step is None:
            return self
        step = part.step or 1
        first, last = (0, END) if step > 0 else (-1, -END)
        ends = (
            first if part.start is None else part.start,
            last if part.stop is None else part.stop,
        )
        return op("Slice", self, *(vector(end) for end in ends), vector(axis), vector(step))

    def take(self, indices: "Value", axis: int = 0) -> "Value":
        """Return the slices along `axis` at `indices`, whose axes take its place."""
        return op("Gather", self, indices, axis=axis)

    def take_along(self, indices: "Value", axis: int) -> "Value":
        """Return what `torch.gather` would."""
        return op("GatherElements", self, indices, axis=axis)

    def shape(self) -> "Value":
        """Return the sizes of all axes, as an int64 vector."""
        return op("Shape", self, dtype=torch.int64)

    def size(self, axis: int) -> "Value":
        """Return the size of an axis, as an int64 scalar."""
        return self.shape()[axis]

    def reshape(self, *sizes: Size) -> "Value":
        """Give it these sizes. There is no -1, which is ambiguous for an empty tensor."""
        return self.reshape_to(vector(*sizes))

    def reshape_to(self, shape: "Value") -> "Value":
        """Give it the sizes in an int64 vector."""
        return op("Reshape", self, shape, allowzero=1)

    def flatten(self) -> "Value":
        """Return all its elements along one axis."""
        return op("Reshape", self, constant([-1]))

    def expand(self, *sizes: Size) -> "Value":
        """Broadcast it with a tensor of these sizes."""
        return op("Expand", self, vector(*sizes))

    def permute(self, *axes: int) -> "Value":
        """Reorder its axes, which must all be named and not be negative."""
        return op("Transpose", self, perm=list(axes))

    def clamp(self, least: "Operand | None" = None, most: "Operand | None" = None) -> "Value":
        """Limit it from below, and then from above."""
        value = self if least is None else elementwise("Max", self, least)
        return value if most is None else elementwise("Min", value, most)

    def sum(self, axis: int, keep: bool = False) -> "Value":
        """Add along an axis, which stays with size 1 if `keep`."""
        return self._reduced("ReduceSum", axis, keep)

    def amax(self, axis: int, keep: bool = False) -> "Value":
        """Return the largest along an axis."""
        return self._reduced("ReduceMax", axis, keep)

    def amin(self, axis: int, keep: bool = False) -> "Value":
        """Return the least along an axis."""
        return self._reduced("ReduceMin", axis, keep)

    def any(self, axis: int) -> "Value":
        """Tell whether any flag along an axis is set."""
        return self.float().sum(axis) > 0

    def all(self, axis: int) -> "Value":
        """Tell whether every flag along an axis is set."""
        return ~(~self).any(axis)

    def _reduced(self, kind: str, axis: int, keep: bool) -> "Value":
        if axis < 0:
            raise ValueError("onnxruntime does not reduce an empty tensor along a negative axis")
        return op(kind, self, constant([axis]), keepdims=int(keep))

    def is_finite(self) -> "Value":
        """Tell which elements are neither NaN nor infinite."""
        return op("Abs", self) <= torch.finfo(torch.float32).max

    def nonzero(self) -> "Value":
        """Return the places of a vector's set flags."""
        return op("NonZero", self, dtype=torch.int64)[0]

    def to(self, dtype: torch.dtype) -> "Value":
        """Convert it. A float becomes an integer by rounding towards 0."""
        return self if dtype == self.dtype else op("Cast", self, dtype=dtype, to=DTYPES[dtype])

    def long(self) -> "Value":
        """Convert it to int64."""
        return self.to(torch.int64)

    def float(self) -> "Value":
        """Convert it to float32."""
        return self.to(torch.float32)


# Asking for a value twice gives one node, which keeps graphs small and exports quick.
_made: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def constant(data: float | Sequence[Any], dtype: torch.dtype | None = None) -> Value:
    """Return a number or nested lists as a value, by default of bool, int64 or float32."""
    import numpy

    array = numpy.array(data)
    dtype = dtype or {"b": torch.bool, "i": torch.int64, "f": torch.float32}[array.dtype.kind]
    with numpy.errstate(over="ignore"):
        typed = array.astype(str(dtype).removeprefix("torch."))
    if not dtype.is_floating_point and (typed != array).any():
        raise ValueError(f"{data} is no {dtype}")
    node = Node("Constant", (), {"value": typed}, [dtype])
    return _made.setdefault((dtype, typed.shape, typed.tobytes()), node).outputs[0]


def op(
    kind: str, *inputs: Value | None, dtype: torch.dtype | None = None, **attributes: Any
) -> Value:
    """Apply one of ONNX's operators. By default its output has the first input's dtype."""
    assert inputs[0] is not None
    dtype = dtype or (torch.bool if kind in _COMPARISONS else inputs[0].dtype)
    return ops(kind, *inputs, dtypes=[dtype], **attributes)[0]


def ops(
    kind: str, *inputs: Value | None, dtypes: Sequence[torch.dtype], **attributes: Any
) -> list[Value]:
    """Apply an operator that has an output for each of `dtypes`."""
    node = Node(kind, inputs, attributes, dtypes)
    return _made.setdefault((kind, inputs, repr(attributes)), node).outputs


def renamed(value: Value) -> Value:
    """Return a value as the output of a new node, as a graph's or a loop's outputs must be."""
    return Node("Identity", [value], {}, [value.dtype]).outputs[0]


def of_one_dtype(*operands: Operand) -> list[Value]:
    """Return the operands as values, with each number in the dtype of the others."""
    dtypes = {each.dtype for each in operands if isinstance(each, Value)}
    if len(dtypes) > 1:
        raise TypeError(f"the values must have one dtype, not {sorted(map(str, dtypes))}")
    dtype = next(iter(dtypes), None)
    return [each if isinstance(each, Value) else constant(each, dtype) for each in operands]


def elementwise(kind: str, *operands: Operand) -> Value:
    """Apply an operator whose inputs all have one dtype."""
    return op(kind, *of_one_dtype(*operands))


def vector(*sizes: Size) -> Value:
    """Return ints and int64 scalars as one vector."""
    if not any(isinstance(size, Value) for size in sizes):
        return constant(sizes, torch.int64)
    parts = [size[None] if isinstance(size, Value) else constant([size]) for size in sizes]
    return parts[0] if len(parts) == 1 else op("Concat", *of_one_dtype(*parts), axis=0)
