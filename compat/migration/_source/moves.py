"""Decides which of a file's imports move, for `scan` to count and `migrate` to rewrite."""

import ast
from collections.abc import Collection, Iterator

from compat.migration._catalogue import look_up
from compat.migration._libraries import is_under, library_of
from compat.migration._source.names import Import, Names


def spelling(each: Import) -> str:
    """What tells a statement, or one name of an `import`, from all others that differ in effect."""
    if isinstance(each.statement, ast.Import):
        return each.name
    return f"{each.statement.module}:{','.join(alias.name for alias in each.statement.names)}"


def moves(names: Names, libraries: Collection[str]) -> Iterator[tuple[Import, bool]]:
    """Each import to rewrite, and whether that holds only where it has no `as`."""
    ours = [each for each in names.imports if library_of(each.name) in libraries]
    staying = {spelling(each) for each in ours if not look_up(each.name).served}
    yield from [(each, False) for each in ours if spelling(each) not in staying]
    whole = [each for each in names.imports if isinstance(each.statement, ast.Import)]
    plain = [each for each in whole if is_under("mmcv", each.name) and not library_of(each.name)]
    if plain and "mmcv" in libraries and _may_reach_mmcvs_ops(names):
        yield from [(each, each.name != "mmcv") for each in plain]


def _may_reach_mmcvs_ops(names: Names) -> bool:
    """Through the name that `import mmcv` or `import mmcv.cnn` binds."""
    roots = {name for name, meanings in names.bound.items() if "mmcv" in meanings}
    nodes = list(ast.walk(names.tree))
    chains = [node for node in nodes if isinstance(node, ast.Attribute)]
    parts = [node.attr for node in chains if getattr(node.value, "id", None) in roots]
    uses = sum(isinstance(node, ast.Name) and node.id in roots for node in nodes)
    return uses > len(parts) or "ops" in parts or "_ext" in parts
