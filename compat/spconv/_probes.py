"""Hides spconv 1's names from code that tries them in order to choose a release.

No real installation has both releases, so a program that works with either asks for a name of one
and falls back on the other. It must get spconv 2, as `__version__` says, whichever it asks for
first: its checkpoints have that layout, and its other files may have chosen by another test.
"""

import ast
import linecache
import sys
from collections.abc import Sequence
from functools import lru_cache
from types import FrameType, ModuleType
from typing import Any

_FIRST_RELEASE: dict[str, frozenset[str]] = {}


class _ModuleOfTheFirstRelease(ModuleType):
    """A module whose names of spconv 1 are missing for a caller that probes for them."""

    def __getattribute__(self, name: str) -> Any:
        module = super().__getattribute__("__name__")
        if name in _FIRST_RELEASE.get(module, ()) and _is_a_probe(sys._getframe(1)):
            raise AttributeError(
                f"{module}.{name} belongs to spconv 1, and a file that tries both releases gets "
                "spconv 2; to choose spconv 1, use the name outside any `try` or `hasattr`"
            )
        return super().__getattribute__(name)


def hide_from_probes(module: ModuleType, *names: str) -> None:
    """Hide these names of a module, or with no `names` all of its classes and functions."""
    everything = (name for name, value in vars(module).items() if callable(value))
    _FIRST_RELEASE[module.__name__] = frozenset(names or everything) - {"ConvAlgo"}
    module.__class__ = _ModuleOfTheFirstRelease


def _is_a_probe(caller: FrameType) -> bool:
    source = "".join(linecache.getlines(caller.f_code.co_filename))
    return "spconv" in source and caller.f_lineno in _probing_lines(source)


@lru_cache(maxsize=256)
def _probing_lines(source: str) -> frozenset[int]:
    """Return the lines that test for a name, in a file that can fall back on spconv 2."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # The file has changed, or is a notebook's cell with magics.
        return frozenset()
    if not any(map(_names_the_second_release, nodes)):
        return frozenset()
    probes = [probe for node in nodes for probe in _probes_in(node)]
    spans = (range(probe.lineno, (probe.end_lineno or probe.lineno) + 1) for probe in probes)
    return frozenset(line for span in spans for line in span)


def _probes_in(node: ast.AST) -> Sequence[ast.stmt | ast.expr]:
    """Return what a node tries: a `hasattr`, or the imports and bare names that a `try` guards."""
    match node:
        case ast.Call(ast.Name("hasattr"), _) | ast.Call(ast.Name("getattr"), [_, _, _]):
            return [node]
        case ast.Try(body, [_, *_]):
            return [statement for statement in body if _only_looks_up(statement)]
    return []


def _only_looks_up(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr | ast.Assign):
        return isinstance(statement.value, ast.Attribute)
    return isinstance(statement, ast.ImportFrom)


def _names_the_second_release(node: ast.AST) -> bool:
    match node:
        case ast.Import(aliases):
            names = [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases):
            names = [f"{module}.{alias.name}" for alias in aliases]
        case ast.Call(_, [ast.Constant(str(name)), *_]):  # Such as `import_module`.
            names = [name]
        case ast.Attribute(ast.Name(package), name):
            names = [f"{package}.{name}"]
        case _:
            return False
    return any("spconv.pytorch" in name or ".Point2Voxel" in name for name in names)
