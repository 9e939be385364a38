"""Decides which of a file's imports move, for `scan` to count and `migrate` to rewrite."""

import ast
from collections.abc import Collection, Iterator
from typing import NamedTuple

from compat.migration._catalogue import look_up
from compat.migration._libraries import Manifest, library_of, owner_of_package
from compat.migration._source.names import Import, Names


class Move(NamedTuple):
    """An import to rewrite. With `only_without_as`, it stays wherever it has an `as`."""

    imported: Import
    only_without_as: bool = False


def import_key(imported: Import) -> str:
    """Return a key that is equal for imports which must move together or not at all.

    Each name of an `import` has its own key, and the names of a `from` statement share one.
    """
    statement = imported.statement
    if isinstance(statement, ast.Import):
        return imported.name
    return f"{statement.module}:{','.join(alias.name for alias in statement.names)}"


def find_moves(names: Names, libraries: Collection[Manifest]) -> Iterator[Move]:
    """Yield each of a file's imports that must be rewritten to move these libraries to compat."""
    ours = [each for each in names.imports if library_of(each.name) in libraries]
    staying = {import_key(each) for each in ours if not look_up(each.name).served}
    yield from [Move(each) for each in ours if import_key(each) not in staying]
    for each in names.imports:
        # An import of a library's portable rest also binds the package that holds our modules.
        library = owner_of_package(each.name)
        if library is None or library not in libraries or library_of(each.name):
            continue
        package = each.name.partition(".")[0]
        if isinstance(each.statement, ast.Import) and _may_reach_ours(names, package, library):
            yield Move(each, only_without_as=each.name != package)


def _may_reach_ours(names: Names, package: str, library: Manifest) -> bool:
    """Return whether the file may reach a replaced module through a name bound to `package`."""
    bound = {name for name, meanings in names.bound.items() if package in meanings}
    nodes = list(ast.walk(names.tree))
    attributes = [
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in bound
    ]
    uses = sum(isinstance(node, ast.Name) and node.id in bound for node in nodes)
    is_passed_around = uses > len(attributes)
    ways_in = {module.split(".")[1] for module in library.modules if "." in module}
    return is_passed_around or not ways_in.isdisjoint(attributes)
