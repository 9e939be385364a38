"""Reads one file. What depends on the facades or on other files is settled afterwards."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from compat._base.aliases import is_under
from compat.migration._libraries import extension_in, library_of, manifests
from compat.migration._scan._finding import Finding, Kind
from compat.migration._scan._strings import last_name, named_in_strings, string_clues, strings_in
from compat.migration._source.moves import find_moves
from compat.migration._source.names import Names, resolve_names
from compat.migration._source.reading import Unreadable
from compat.migration._source.source import read_source

_DEVICE = re.compile(r"(cuda|npu)(:(\d*|\{.*\}|%.))?|(\w+:\w+,)*(\w+:)?[nh]ccl|torch\.cuda\.\w+")
_DEVICE_MODULES = ("torch.cuda", "torch.npu", "torch_npu")
_FLOAT64 = ("torch.float64", "torch.double", "torch.DoubleTensor", "torch.cuda.DoubleTensor")
_BUILDERS = ("CUDAExtension", "load_inline", "make_cuda_ext")
_LONGEST_LINE = 200
_DEVICE_CLUES = ("cuda", ".npu", "_npu", "'npu", '"npu', "ccl")
_FLOAT64_CLUES = ("float64", "double", "Double")
_BUILD_CLUES = (*_BUILDERS, ".cu'", '.cu"')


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
    """What one file holds: settled `findings`, `mentions` to judge, and `builds` of extensions."""

    file: str
    findings: list[Finding] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    builds: list[Finding] = field(default_factory=list)

    @property
    def package(self) -> str:
        """The file's folder in the project, as a dotted name."""
        return self.file.rpartition("/")[0].replace("/", ".")


def read_file(path: Path, file: str) -> FileReport:
    """Return the report of the Python file at `path`, whose name in the project is `file`."""
    report = FileReport(file)
    try:
        source = read_source(path)
    except Unreadable as error:
        return FileReport(file, [Finding(file, error.line, "skipped", path.name, str(error))])
    tree, content = source.tree, source.code
    names, lines = resolve_names(tree), content.split("\n")

    def text(line: int) -> str:
        return lines[line - 1].strip()[:_LONGEST_LINE]

    def add(kind: Kind, name: str, line: int) -> None:
        found = report.builds if kind == "extension" else report.findings
        found.append(Finding(file, line, kind, name, source=text(line)))

    def is_ours(name: str) -> bool:
        return bool(library_of(name) or extension_in(name, report.package))

    def is_watched(name: str) -> bool:
        return is_ours(name) or name in _FLOAT64 or name.startswith(_DEVICE_MODULES)

    moving = [move.imported for move in find_moves(names, manifests().values())]
    for imported in names.imports:
        name, line, optional, statement = imported
        if isinstance(statement, ast.ImportFrom) and not is_watched(name):
            line = statement.lineno  # Only its package matters, so it is one finding.
        report.mentions.append(
            Mention([name], line, text(line), "import", optional, imported in moving)
        )
        if any(is_under(module, name) for module in _DEVICE_MODULES):
            add("device", name, line)
    aliases = [alias for alias, meanings in names.bound.items() if any(map(is_watched, meanings))]
    nodes = _nodes_near(tree, _lines_with(content, [*_clues(), *aliases]))
    on_the_cpu = _visibly_on_the_cpu(nodes)
    for node, meanings in names.uses(nodes):
        if any(map(is_ours, meanings)):
            report.mentions.append(Mention(meanings, node.lineno, text(node.lineno), "use"))
        if any(is_under(module, meanings[0]) for module in _DEVICE_MODULES):
            add("device", meanings[0], node.lineno)
        if meanings[0] in _FLOAT64 and id(node) not in on_the_cpu:
            add("float64", meanings[0], node.lineno)
    for each in nodes:
        for kind, name, line in _hard_coded(each, names, on_the_cpu):
            add(kind, name, line)
        for name, line in named_in_strings(each):
            report.mentions.append(Mention([name], line, text(line), "string"))
    return report


@cache
def _clues() -> list[str]:
    """Return the words without which a statement needs no look at its expressions."""
    words = [*_DEVICE_CLUES, *_FLOAT64_CLUES, *_BUILD_CLUES, *string_clues()]
    for library in manifests().values():
        # These are reached through an imported name that is not itself watched.
        words += [extension.name.rpartition(".")[2] for extension in library.extensions]
        if library.rest_is_portable:
            words += [module.rpartition(".")[2] for module in library.modules]
    return words


def _lines_with(content: str, words: list[str]) -> list[int]:
    present = [re.escape(word) for word in words if word in content]
    if not present:
        return []
    search = re.compile("|".join(present)).search
    return [number for number, line in enumerate(content.split("\n"), 1) if search(line)]


def _nodes_near(tree: ast.Module, lines: list[int]) -> list[ast.AST]:
    """Return the nodes of the statements that span one of these lines. Walking all is slow."""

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
    """Yield the kind, name and line of a device, a float64 or a build that a node spells out."""
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str) and _DEVICE.fullmatch(node.value):
            yield "device", f'"{node.value}"', node.lineno
    elif isinstance(node, ast.Attribute) and node.attr in ("is_cuda", "is_npu"):
        yield "device", f".{node.attr}", node.end_lineno or node.lineno
    elif isinstance(node, ast.Call):
        called = last_name(node.func)
        is_method = isinstance(node.func, ast.Attribute) and not _is_numpy(node.func, names)
        line = node.func.end_lineno or node.lineno
        if is_method and called in ("cuda", "npu"):
            yield "device", f".{called}()", line
        elif is_method and called == "double" and not node.args and id(node) not in on_the_cpu:
            yield "float64", ".double()", line
        elif extension := _extension_built_by(node, called):
            yield "extension", extension, node.lineno


def _is_numpy(node: ast.expr, names: Names) -> bool:
    return any(is_under("numpy", meaning) for meaning in names.meanings(node))


def _extension_built_by(call: ast.Call, called: str) -> str | None:
    """Return the name of the CUDA extension that a call builds, or else of the function called."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    sources = keywords.get("sources")
    if sources is None and called == "load" and len(call.args) > 1:
        sources = call.args[1]
    has_cuda = "cuda_sources" in keywords or any(s.endswith(".cu") for s in strings_in(sources))
    always_builds_cuda = called in _BUILDERS and called != "load_inline"
    if not (has_cuda or always_builds_cuda):
        return None
    name = keywords.get("name", call.args[0] if call.args else None)
    if isinstance(name, ast.Constant):
        return ".".join([*strings_in(keywords.get("module"))[:1], str(name.value)])
    return called if has_cuda or name is None or isinstance(name, ast.Name) else None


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
