"""Works out which module or attribute each name in a file stands for."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

# Projects pick their spconv in one file, and the others import it from there.
_PASSED_ON = {"spconv": ["spconv.pytorch", "spconv"]}
_CAUGHT = ("ImportError", "ModuleNotFoundError", "Exception", "BaseException")
_AVAILABILITY = re.compile("available|installed|has_|TYPE_CHECKING", re.IGNORECASE)


class Import(NamedTuple):
    """`name` is dotted, and starts with a dot if it is relative. `optional` ones may fail."""

    name: str
    line: int
    optional: bool
    statement: ast.Import | ast.ImportFrom


@dataclass
class Names:
    """Scopes and order are not followed, so a name may have several meanings."""

    tree: ast.Module
    imports: list[Import] = field(default_factory=list)
    bound: dict[str, list[str]] = field(default_factory=dict)

    def meanings(self, node: ast.AST) -> list[str]:
        suffix = ""
        while isinstance(node, ast.Attribute):
            suffix = f".{node.attr}{suffix}"
            node = node.value
        roots = self.bound.get(node.id, []) if isinstance(node, ast.Name) else []
        return [root + suffix for root in roots]

    def uses(self, nodes: list[ast.AST]) -> Iterator[tuple[ast.Name | ast.Attribute, list[str]]]:
        """Each whole chain of attributes that starts at an imported name."""
        inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            whole = isinstance(node, ast.Name | ast.Attribute) and id(node) not in inner
            if whole and (meanings := self.meanings(node)):
                assert isinstance(node, ast.Name | ast.Attribute)
                yield node, meanings


def resolve(tree: ast.Module) -> Names:
    names = Names(tree)
    for node, optional in _imports(tree):
        for alias in node.names:
            name, meanings = _binding(node, alias)
            names.imports.append(Import(name, alias.lineno, optional, node))
            known = names.bound.setdefault(alias.asname or alias.name.partition(".")[0], [])
            known += [meaning for meaning in meanings if meaning not in known]
    return names


def _imports(tree: ast.Module) -> Iterator[tuple[ast.Import | ast.ImportFrom, bool]]:
    """It looks only at statements, which are a small part of the nodes."""
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    for node, optional in pending:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node, optional
        elif hasattr(node, "body") or hasattr(node, "cases"):
            guarded = optional or _is_a_guard(node)
            pending += [(inner, guarded) for inner in getattr(node, "body", ())]
            for part in ("handlers", "orelse", "finalbody", "cases"):
                pending += [(inner, optional) for inner in getattr(node, part, ())]


def _binding(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> tuple[str, list[str]]:
    if isinstance(node, ast.Import):
        return alias.name, [alias.name if alias.asname else alias.name.partition(".")[0]]
    module = "." * bool(node.level) + (node.module or "")
    name = module if alias.name == "*" else f"{module.rstrip('.')}.{alias.name}"
    from_a_library = module.partition(".")[0] in ("compat", "mx_driving")
    return name, [name] if from_a_library else _PASSED_ON.get(alias.name, [name])


def _is_a_guard(node: ast.AST) -> bool:
    """Whether the program goes on without a package that the node's body imports."""
    if isinstance(node, ast.If):
        words = [getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(node.test)]
        return any(map(_AVAILABILITY.search, words))
    for handler in getattr(node, "handlers", ()):
        caught = [n.id for n in ast.walk(handler.type or ast.Pass()) if isinstance(n, ast.Name)]
        if handler.type is None or any(name in _CAUGHT for name in caught):
            return not isinstance(handler.body[-1], ast.Raise)
    return False
