"""Works out which module or attribute each name in a file stands for."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from compat.migration._libraries import manifests, owner_of_package

_CAUGHT = ("ImportError", "ModuleNotFoundError", "Exception", "BaseException")
_AVAILABILITY = re.compile("available|installed|has_|TYPE_CHECKING", re.IGNORECASE)


class Import(NamedTuple):
    """One name that a statement imports.

    `name` is dotted, and starts with a dot if it is relative. The program can go on without an
    `optional` one.
    """

    name: str
    line: int
    optional: bool
    statement: ast.Import | ast.ImportFrom


@dataclass
class Names:
    """A file's imports, and the dotted names that each name which they bind may mean.

    Scopes and order are not followed, so a name may have several meanings.
    """

    tree: ast.Module
    imports: list[Import] = field(default_factory=list)
    bound: dict[str, list[str]] = field(default_factory=dict)

    def meanings(self, node: ast.AST) -> list[str]:
        """Return the dotted names that an expression such as `sp.conv.SubMConv3d` may mean."""
        suffix = ""
        while isinstance(node, ast.Attribute):
            suffix = f".{node.attr}{suffix}"
            node = node.value
        roots = self.bound.get(node.id, []) if isinstance(node, ast.Name) else []
        return [root + suffix for root in roots]

    def uses(self, nodes: list[ast.AST]) -> Iterator[tuple[ast.Name | ast.Attribute, list[str]]]:
        """Yield each whole chain of attributes on an imported name, with its meanings."""
        inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            whole = isinstance(node, ast.Name | ast.Attribute) and id(node) not in inner
            if whole and (meanings := self.meanings(node)):
                assert isinstance(node, ast.Name | ast.Attribute)
                yield node, meanings


def resolve_names(tree: ast.Module) -> Names:
    """Return the imports of a parsed file, and what the names that they bind mean."""
    names = Names(tree)
    for node, optional in _imports(tree):
        for alias in node.names:
            name, meanings = _binding(node, alias)
            names.imports.append(Import(name, alias.lineno, optional, node))
            known = names.bound.setdefault(alias.asname or alias.name.partition(".")[0], [])
            known += [meaning for meaning in meanings if meaning not in known]
    return names


def _imports(tree: ast.Module) -> Iterator[tuple[ast.Import | ast.ImportFrom, bool]]:
    """Yield each import and whether it is optional. Only statements are visited, for speed."""
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    for node, optional in pending:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node, optional
        elif hasattr(node, "body") or hasattr(node, "cases"):
            is_optional_inside = optional or _is_a_guard(node)
            pending += [(inner, is_optional_inside) for inner in getattr(node, "body", ())]
            for part in ("handlers", "orelse", "finalbody", "cases"):
                pending += [(inner, optional) for inner in getattr(node, part, ())]


def _binding(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> tuple[str, Sequence[str]]:
    """Return the dotted name that is imported, and the meanings of the name that is bound."""
    if isinstance(node, ast.Import):
        return alias.name, [alias.name if alias.asname else alias.name.partition(".")[0]]
    module = node.module or ""
    if node.level:
        module = f".{module}"
    name = module if alias.name == "*" else f"{module.rstrip('.')}.{alias.name}"
    if module.partition(".")[0] == "compat" or owner_of_package(module):
        return name, [name]
    return name, _passed_on().get(alias.name, [name])


@cache
def _passed_on() -> dict[str, Sequence[str]]:
    libraries = manifests().values()
    return {name: meanings for each in libraries for name, meanings in each.passed_on_as.items()}


def _is_a_guard(node: ast.AST) -> bool:
    """Return whether the program goes on without a package that the node's body imports."""
    if isinstance(node, ast.If):
        words = [getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(node.test)]
        return any(map(_AVAILABILITY.search, words))
    for handler in getattr(node, "handlers", ()):
        caught = [n.id for n in ast.walk(handler.type or ast.Pass()) if isinstance(n, ast.Name)]
        if handler.type is None or any(name in _CAUGHT for name in caught):
            return not isinstance(handler.body[-1], ast.Raise)
    return False
