"""Reads one file. What depends on the facades or on other files is settled afterwards."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from typing import Literal, NamedTuple

from compat.migration._libraries import REPLACED, is_under, library_of
from compat.migration._scan._finding import Finding, Kind
from compat.migration._scan._packages import REGISTRY_KEYS
from compat.migration._source import files
from compat.migration._source.moves import moves
from compat.migration._source.names import Names, resolve

_DEVICE = re.compile(r"(cuda|npu)(:(\d*|\{.*\}|%.))?|(\w+:\w+,)*(\w+:)?[nh]ccl|torch\.cuda\.\w+")
_DEVICE_MODULES = ("torch.cuda", "torch.npu", "torch_npu")
_FLOAT64 = ("torch.float64", "torch.double", "torch.DoubleTensor", "torch.cuda.DoubleTensor")
_BUILDERS = ("CUDAExtension", "load_inline", "make_cuda_ext")
_LONGEST_LINE = 200
# A statement with none of these needs no look at its expressions.
_CLUES = (
    *"cuda CUDA .cu' .cu\" .npu _npu 'npu \"npu ccl float64 ouble ops _ext load_inline".split(),  # noqa: SIM905
    *("import_module", "__import__", *REGISTRY_KEYS),
)


class Mention(NamedTuple):
    """A place that names a module or something in one. It means any one of `names`."""

    names: list[str]
    line: int
    source: str
    how: Literal["import", "use", "string"]
    optional: bool = False
    moves: bool = False


@dataclass
class FileReport:
    file: str
    findings: list[Finding] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    extensions: list[Finding] = field(default_factory=list)


def read(path: Path, file: str) -> FileReport:
    report = FileReport(file)
    try:
        source, tree = files.parse(path)
        content = decode_source(source)
    except (files.Unreadable, UnicodeError) as error:
        line = getattr(error, "line", 1)
        return FileReport(file, [Finding(file, line, "skipped", path.name, str(error))])
    names, lines = resolve(tree), content.split("\n")

    def text(line: int) -> str:
        return lines[line - 1].strip()[:_LONGEST_LINE]

    def add(kind: Kind, name: str, line: int) -> None:
        found = report.extensions if kind == "extension" else report.findings
        found.append(Finding(file, line, kind, name, source=text(line)))

    moving = [each for each, _ in moves(names, REPLACED)]
    for imported in names.imports:
        name, line, optional, statement = imported
        if isinstance(statement, ast.ImportFrom) and not _is_watched(name):
            line = statement.lineno  # Only its package matters, so it is one finding.
        report.mentions.append(
            Mention([name], line, text(line), "import", optional, imported in moving)
        )
        if any(is_under(module, name) for module in _DEVICE_MODULES):
            add("device", name, line)
    aliases = [alias for alias, meanings in names.bound.items() if any(map(_is_watched, meanings))]
    nodes = _nodes_near(tree, _lines_with(content, [*_CLUES, *aliases]))
    on_the_cpu = _visibly_on_the_cpu(nodes)
    for node, meanings in names.uses(nodes):
        if any(map(library_of, meanings)):
            report.mentions.append(Mention(meanings, node.lineno, text(node.lineno), "use"))
        if any(is_under(module, meanings[0]) for module in _DEVICE_MODULES):
            add("device", meanings[0], node.lineno)
        if meanings[0] in _FLOAT64 and id(node) not in on_the_cpu:
            add("float64", meanings[0], node.lineno)
    for each in nodes:
        for kind, name, line in _hard_coded(each, names, on_the_cpu):
            add(kind, name, line)
        for name, line in _named_in_strings(each):
            report.mentions.append(Mention([name], line, text(line), "string"))
    return report


def _is_watched(name: str) -> bool:
    return bool(library_of(name)) or name in _FLOAT64 or name.startswith(_DEVICE_MODULES)


def _lines_with(content: str, words: list[str]) -> list[int]:
    present = [re.escape(word) for word in words if word in content]
    search = re.compile("|".join(present)).search
    return [n for n, line in enumerate(content.split("\n"), 1) if search(line)] if present else []


def _nodes_near(tree: ast.Module, lines: list[int]) -> list[ast.AST]:
    """Those of the statements that span one of these lines. Most do not, and walking is slow."""

    def is_near(node: ast.AST) -> bool:
        if not isinstance(node, ast.stmt):
            return not isinstance(node, ast.expr_context)
        first = [*getattr(node, "decorator_list", ()), node][0].lineno
        return bisect_left(lines, first) < bisect_right(lines, node.end_lineno or first)

    nodes: list[ast.AST] = [tree]
    for node in nodes:
        nodes += filter(is_near, ast.iter_child_nodes(node))
    return nodes


def _hard_coded(
    node: ast.AST, names: Names, on_the_cpu: set[int]
) -> Iterator[tuple[Kind, str, int]]:
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str) and _DEVICE.fullmatch(node.value):
            yield "device", f'"{node.value}"', node.lineno
    elif isinstance(node, ast.Attribute) and node.attr in ("is_cuda", "is_npu"):
        yield "device", f".{node.attr}", node.end_lineno or node.lineno
    elif isinstance(node, ast.Call):
        called = _last_name(node.func)
        is_method = isinstance(node.func, ast.Attribute) and not _is_numpy(node.func, names)
        line = node.func.end_lineno or node.lineno
        if is_method and called in ("cuda", "npu"):
            yield "device", f".{called}()", line
        elif is_method and called == "double" and not node.args and id(node) not in on_the_cpu:
            yield "float64", ".double()", line
        elif extension := _extension_built_by(node, called):
            yield "extension", extension, node.lineno


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _is_numpy(node: ast.expr, names: Names) -> bool:
    return any(is_under("numpy", meaning) for meaning in names.meanings(node))


def _strings(node: ast.AST | None) -> list[str]:
    constants = [each for each in ast.walk(node or ast.Pass()) if isinstance(each, ast.Constant)]
    return [each.value for each in constants if isinstance(each.value, str)]


def _extension_built_by(call: ast.Call, called: str) -> str | None:
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    sources = given.get("sources", call.args[1] if called == "load" and call.args[1:] else None)
    has_cuda = any(name.endswith(".cu") for name in _strings(sources)) or "cuda_sources" in given
    if not has_cuda and (called not in _BUILDERS or called == "load_inline"):
        return None
    name = given.get("name", call.args[0] if call.args else None)
    if not isinstance(name, ast.Constant):
        return called if has_cuda or name is None or isinstance(name, ast.Name) else None
    return ".".join([*_strings(given.get("module"))[:1], str(name.value)])


def _named_in_strings(node: ast.AST) -> Iterator[tuple[str, int]]:
    """Imports by a string, and layers that a config names, which no rewrite reaches."""
    keys: list[tuple[object, ast.expr]] = []
    if isinstance(node, ast.Dict):
        keys = [(getattr(k, "value", None), v) for k, v in zip(node.keys, node.values, strict=True)]
    elif isinstance(node, ast.Call):
        keys = [(keyword.arg, keyword.value) for keyword in node.keywords]
        called = _last_name(node.func)
        if called in ("import_module", "__import__") and node.args:
            yield from [(name, node.lineno) for name in _strings(node.args[0])[:1]]
        elif called == "load_ext" and node.args[1:] and _strings(node.args[0]) == ["_ext"]:
            yield from [(f"mmcv._ext.{name}", node.lineno) for name in _strings(node.args[1])]
    for key, value in keys:
        if (
            key in ("type", "conv_type")
            and isinstance(value, ast.Constant)
            and value.value in REGISTRY_KEYS
        ):
            yield f"mmcv.ops.{REGISTRY_KEYS[str(value.value)]}", value.lineno


def _visibly_on_the_cpu(nodes: list[ast.AST]) -> set[int]:
    """Calls such as `x.cpu().double()` or `torch.zeros(3, device="cpu")`, and their arguments."""
    found: set[int] = set()
    for call in nodes:
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
            arguments = [*call.args, *[keyword.value for keyword in call.keywords]]
            receiver = call.func.value
            after_cpu = isinstance(receiver, ast.Call) and _last_name(receiver.func) == "cpu"
            if after_cpu or any(getattr(each, "value", None) == "cpu" for each in arguments):
                found.update(map(id, [call, *arguments]))
    return found
