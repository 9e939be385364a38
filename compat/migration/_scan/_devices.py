"""Finds the devices and the float64 that one file spells out."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from compat._base.aliases import is_under
from compat.migration._scan._finding import Kind
from compat.migration._scan._syntax import defaults_of, gives_up, last_name
from compat.migration._source.names import Names

FAILS_ON_A_CPU = "needs a GPU or an NPU here, and fails under --device cpu"
_DEVICE = re.compile(r"(cuda|npu)(:(\d*|\{.*\}|%.))?|(\w+:\w+,)*(\w+:)?[nh]ccl|torch\.cuda\.\w+")
_DEVICE_MODULES = ("torch.cuda", "torch.npu", "torch.ops.npu", "torch_npu")
_FLOAT64 = ("torch.float64", "torch.double", "torch.DoubleTensor", "torch.cuda.DoubleTensor")
_DEVICE_PARAMETERS = ("device", "device_ids", "device_map", "map_location", "output_device")
_AN_INDEX = re.compile(r"(?i)(local_)?rank|gpu(_id|_index)?|device_(id|index)")
_CLUES = ("cuda", ".npu", "_npu", "'npu", '"npu', "ccl", "float64", "double", "Double")
_NUMBER_CLUES = (*_DEVICE_PARAMETERS, ".to(")


def device_clues(names: Names) -> list[str]:
    """Return words, of which any statement that `hard_coded` would report has one."""
    aliases = [alias for alias, meanings in names.bound.items() if any(map(_is_watched, meanings))]
    return [*_CLUES, *_NUMBER_CLUES, *aliases]


def nodes_near(tree: ast.Module, code: str, clues: list[str]) -> list[ast.AST]:
    """Return the nodes of the statements that span a line with a clue. Walking all is slow."""
    present = [re.escape(word) for word in clues if word in code]
    if not present:
        return []
    search = re.compile("|".join(present)).search
    lines = [number for number, line in enumerate(code.split("\n"), 1) if search(line)]

    def is_near(node: ast.AST) -> bool:
        if not isinstance(node, ast.stmt):
            return not isinstance(node, ast.expr_context)
        first = [*getattr(node, "decorator_list", ()), node][0].lineno
        return bisect_left(lines, first) < bisect_right(lines, node.end_lineno or first)

    nodes: list[ast.AST] = [tree]
    for node in nodes:
        nodes += filter(is_near, ast.iter_child_nodes(node))
    return nodes


def hard_coded(nodes: list[ast.AST], names: Names) -> Iterator[tuple[Kind, str, int]]:
    """Yield the kind, name and line of each device and float64 among a file's imports and nodes."""
    for imported in names.imports:
        if _is_a_device_module(imported.name):
            yield "device", imported.name, imported.line
    on_the_cpu = _visibly_on_the_cpu(nodes)
    for used, meanings in names.uses(nodes):
        if _is_a_device_module(meanings[0]):
            yield "device", meanings[0], used.lineno
        if meanings[0] in _FLOAT64 and id(used) not in on_the_cpu:
            yield "float64", meanings[0], used.lineno
    for node in nodes:
        yield from _spelled_out(node, names, on_the_cpu)
        for label, value in _device_arguments(node, names):
            if _is_a_number(value):
                yield "device", label.format(ast.unparse(value)), value.lineno


def asserted_lines(nodes: list[ast.AST]) -> set[int]:
    """Return the lines at which an `assert`, or a test before a `raise`, demands `is_cuda`."""
    demands: list[ast.expr] = []
    for node in nodes:
        if isinstance(node, ast.Assert):
            demands += _parts(node.test, ast.And)
        elif isinstance(node, ast.If) and gives_up(node.body):
            negations = [
                each for each in _parts(node.test, ast.Or) if isinstance(each, ast.UnaryOp)
            ]
            demands += [part for each in negations for part in _parts(each.operand, ast.And)]
    return {each.end_lineno or each.lineno for each in demands if last_name(each) == "is_cuda"}


def check_for_cuda(statement: ast.Assert | ast.If) -> str | None:
    """Return what a statement asks, if it stops the program unless the answer names CUDA."""
    if isinstance(statement, ast.Assert):
        return _asked_for_cuda(statement.test, holds=True)
    if gives_up(statement.body):
        return _asked_for_cuda(statement.test, holds=False)
    asked = _asked_for_cuda(statement.test, holds=True)
    match statement.orelse:
        case [ast.If() as rest]:
            return check_for_cuda(rest) and asked
        case rest_of_it:
            return asked if gives_up(rest_of_it) else None


def _asked_for_cuda(test: ast.expr, holds: bool) -> str | None:
    """Return the name of the type that must be CUDA's for a test to come out this way."""
    joint, signs = (ast.And, (ast.Eq, ast.In)) if holds else (ast.Or, (ast.NotEq, ast.NotIn))
    for part in _parts(test, joint):
        match part:
            case ast.UnaryOp(ast.Not(), negated) if asked := _asked_for_cuda(negated, not holds):
                return asked
            case ast.Compare(left, [sign], [right]) if isinstance(sign, signs):
                asked = _type_asked(left)
                if asked and all(map(_names_cuda, getattr(right, "elts", None) or [right])):
                    return asked
    return None


def _type_asked(node: ast.expr) -> str | None:
    match node:
        case ast.Attribute(device, "type") if "device" in last_name(device):
            return "device.type"
    return None


def _names_cuda(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value == "cuda"


def _parts(test: ast.expr, joint: type[ast.boolop]) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, joint) else [test]


def _is_a_device_module(name: str) -> bool:
    return any(is_under(module, name) for module in _DEVICE_MODULES)


def _is_watched(name: str) -> bool:
    return name in (*_FLOAT64, "torch.device") or name.startswith(_DEVICE_MODULES)


def _spelled_out(
    node: ast.AST, names: Names, on_the_cpu: set[int]
) -> Iterator[tuple[Kind, str, int]]:
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str) and _DEVICE.fullmatch(node.value):
            yield "device", f'"{node.value}"', node.lineno
    elif isinstance(node, ast.Attribute) and node.attr in ("is_cuda", "is_npu"):
        yield "device", f".{node.attr}", node.end_lineno or node.lineno
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if any(is_under("numpy", meaning) for meaning in names.meanings(node.func)):
            return
        called, line = node.func.attr, node.func.end_lineno or node.lineno
        if called in ("cuda", "npu"):
            yield "device", f".{called}()", line
        elif called == "double" and not node.args and id(node) not in on_the_cpu:
            yield "float64", ".double()", line


def _device_arguments(node: ast.AST, names: Names) -> Iterator[tuple[str, ast.expr]]:
    """Yield each expression that stands where torch takes a device, with a pattern for its name."""
    if isinstance(node, ast.keyword) and node.arg in (*_DEVICE_PARAMETERS, "device_id"):
        # `device_id=device_id` only hands a number on.
        if node.arg != last_name(node.value):
            yield f"{node.arg}={{}}", node.value
    elif isinstance(node, ast.Assign) and last_name(node.targets[0]) == "device":
        yield "device = {}", node.value
    elif isinstance(node, ast.arguments):
        for parameter, default in defaults_of(node).items():
            if parameter in _DEVICE_PARAMETERS:
                yield f"{parameter}={{}}", default
    elif isinstance(node, ast.Call) and node.args:
        if isinstance(node.func, ast.Attribute) and node.func.attr == "to":
            yield ".to({})", node.args[0]
        for meaning in {"torch.device", "torch.set_default_device"} & {*names.meanings(node.func)}:
            yield f"{meaning}({{}})", node.args[0]


def _is_a_number(node: ast.expr) -> bool:
    """Return whether an expression is a device's index, or a list or map of them."""
    if isinstance(node, ast.List | ast.Tuple):
        return any(map(_is_a_number, node.elts))
    if isinstance(node, ast.Dict):
        return any(map(_is_a_number, node.values))
    if isinstance(node, ast.Constant):
        return type(node.value) is int
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Mod) and _is_a_number(node.left)
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("int", "get_rank", "get_local_rank")
    return bool(_AN_INDEX.fullmatch(last_name(node)))


def _visibly_on_the_cpu(nodes: list[ast.AST]) -> set[int]:
    """Return the ids of calls such as `x.cpu().double()`, and of their arguments."""
    found: set[int] = set()
    for call in nodes:
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
            arguments = [*call.args, *[keyword.value for keyword in call.keywords]]
            receiver = call.func.value
            after_cpu = isinstance(receiver, ast.Call) and last_name(receiver.func) == "cpu"
            if after_cpu or any(getattr(each, "value", None) == "cpu" for each in arguments):
                found.update(map(id, [call, *arguments]))
    return found
