"""Finds the extensions that a project builds, in its `setup.py` or as it runs."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from compat.migration._scan._place import Place, place_in
from compat.migration._scan._syntax import last_name, strings_in
from compat.migration._source.files import Project
from compat.migration._source.reading import Unreadable, read_bytes
from compat.migration._source.source import Source, read_source

_CUDA_BUILDERS = ("CUDAExtension", "make_cuda_ext")
_HOST_BUILDERS = ("CppExtension", "Extension", "Pybind11Extension", "CMakeExtension")
_CLUES = (b"Extension", b"make_cuda_ext", b"cuda_sources", b".cu'", b'.cu"', b'.cu\\"')


class Build(NamedTuple):
    """A call that builds an extension.

    Attributes:
        name: The extension's dotted name, or the builder's where no literal gives it.
        place: Where the call is.
        is_cuda: Whether it needs CUDA's compiler.
        sources: The literal strings among its sources.
        packages: The packages that the same `setup` call lists.
    """

    name: str
    place: Place
    is_cuda: bool
    sources: list[str]
    packages: list[str]


def find_builds(project: Project) -> list[Build]:
    """Return the project's builds. A file that cannot be read is reported later, with the rest."""
    builds: list[Build] = []
    for path in project.sources:
        with suppress(Unreadable):
            content = b"" if path.suffix == ".ipynb" else read_bytes(path)
            if not content or any(clue in content for clue in _CLUES):
                builds += _builds_in(read_source(path), project.name_of(path))
    return builds


def build_of_source(file: str, builds: list[Build]) -> Build | None:
    """Return the build that lists a CUDA file, or else the only one in the nearest folder above."""
    path = Path(file)
    for folder in path.parents:
        here = [b for b in builds if b.is_cuda and Path(b.place.file).parent == folder]
        listing = [b for b in here if any(f"/{file}".endswith(f"/{s}") for s in b.sources)]
        if here:
            return (listing or here)[0] if listing or len(here) == 1 else None
    return None


def _builds_in(source: Source, file: str) -> Iterator[Build]:
    nodes = list(ast.walk(source.tree))
    assigned = _assignments(nodes)
    is_setup = Path(file).name == "setup.py"
    listed = [n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "packages"]
    packages = [name for each in listed if isinstance(each, ast.List) for name in strings_in(each)]
    builders = _builders(nodes, assigned, is_setup)
    for call in nodes:
        if not isinstance(call, ast.Call):
            continue
        called, keywords = last_name(call.func), {each.arg: each.value for each in call.keywords}
        lists = [value for keyword, value in keywords.items() if "sources" in str(keyword)]
        if called in builders or called == "load":
            lists += call.args[1:2]
        lists += [value for each in lists for value in assigned.get(_id(each), [])]
        sources = [source for each in lists for source in strings_in(each)]
        has_cuda = "cuda_sources" in keywords or any(Path(each).suffix == ".cu" for each in sources)
        if not (has_cuda or called in builders):
            continue
        name = _name(keywords.get("name", call.args[0] if call.args else None), assigned)
        if name:
            name = ".".join([*strings_in(keywords.get("module"))[:1], name])
        is_cuda = has_cuda or builders[called]
        if name or (is_cuda and not _passes_its_name_on(call, nodes)):
            yield Build(
                name or called, place_in(source, file, call.lineno), is_cuda, sources, packages
            )


def _id(node: ast.AST | None) -> str:
    return node.id if isinstance(node, ast.Name) else ""


def _assignments(nodes: list[ast.AST]) -> dict[str, list[ast.expr]]:
    assigned: dict[str, list[ast.expr]] = {}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name):
                    assigned.setdefault(target.id, []).append(node.value)
        elif isinstance(node, ast.alias) and node.asname:
            assigned.setdefault(node.asname, []).append(ast.Name(node.name))
    return assigned


def _builders(
    nodes: list[ast.AST], assigned: dict[str, list[ast.expr]], is_setup: bool
) -> dict[str, bool]:
    """Return the names that build when called, each with whether it may build for CUDA."""
    builders = dict.fromkeys(_HOST_BUILDERS if is_setup else (), False)
    builders |= dict.fromkeys(_CUDA_BUILDERS, True)
    for name, values in assigned.items():  # As in `extension = CUDAExtension if cuda else ...`.
        choices = [
            last_name(choice)
            for value in values
            for choice in ([value.body, value.orelse] if isinstance(value, ast.IfExp) else [value])
        ]
        if kinds := [builders[choice] for choice in choices if choice in builders]:
            builders[name] = any(kinds)
    for function in nodes:
        if isinstance(function, ast.FunctionDef) and function.args.args:
            calls = _calls_with_a_parameter(function)
            if kinds := [builders[n] for each in calls if (n := last_name(each.func)) in builders]:
                builders[function.name] = any(kinds)
    return builders


def _calls_with_a_parameter(function: ast.FunctionDef) -> Iterator[ast.Call]:
    """Yield the calls in a function whose name argument is made from its first parameter."""
    for call in ast.walk(function):
        if isinstance(call, ast.Call):
            names = [each.value for each in call.keywords if each.arg == "name"] or call.args[:1]
            if function.args.args[0].arg in [_id(n) for each in names for n in ast.walk(each)]:
                yield call


def _passes_its_name_on(call: ast.Call, nodes: list[ast.AST]) -> bool:
    """Return whether a call is inside a helper, whose own callers name the extensions."""
    helpers = [each for each in nodes if isinstance(each, ast.FunctionDef) and each.args.args]
    return any(call in _calls_with_a_parameter(helper) for helper in helpers)


def _name(node: ast.expr | None, assigned: dict[str, list[ast.expr]]) -> str:
    """Return the string that literals and the file's constants spell, or "" if they do not."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    if isinstance(node, ast.Name) and node.id in assigned:
        return _name(assigned[node.id][0], {k: v for k, v in assigned.items() if k != node.id})
    parts: list[ast.expr] = []
    if isinstance(node, ast.JoinedStr):
        parts = [
            each.value if isinstance(each, ast.FormattedValue) else each for each in node.values
        ]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        parts = [node.left, node.right]
    spelled = [_name(part, assigned) for part in parts]
    return "".join(spelled) if all(spelled) else ""
