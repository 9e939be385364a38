"""Decides which of a file's imports move, for `scan` to count and `migrate` to rewrite."""

import ast
import builtins
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from compat.migration._catalogue import look_up
from compat.migration._libraries import Manifest, library_of, owner_of_package
from compat.migration._source.names import Import, Names

# Given a module, these see the module object itself, and not only its public names.
_INSPECTORS = ("files", "getfile", "getsource", "getsourcefile", "reload", "vars")
_BINDING_FIELDS = ("arg", "name", "rest")  # Of parameters, definitions, handlers and patterns.
_PATCHERS = ("delattr", "multiple", "object", "setattr")  # Two are methods of `mock.patch`.


class Move(NamedTuple):
    """One name of an import statement that is to be rewritten."""

    imported: Import
    alias: ast.alias
    library: Manifest

    @property
    def binds(self) -> str:
        """The name that it binds."""
        return self.alias.asname or self.alias.name.partition(".")[0]

    @property
    def binds_its_package(self) -> bool:
        """Whether it binds a top-level package, as `import a.b` and `import a as b` do."""
        is_plain = isinstance(self.imported.statement, ast.Import)
        return is_plain and not (self.alias.asname and "." in self.alias.name)

    @property
    def meaning(self) -> str:
        """The dotted name of what it binds."""
        name = self.imported.name
        return name.partition(".")[0] if self.binds_its_package else name


class Remark(NamedTuple):
    """Something to say of a line that concerns a library.

    `has_a_fallback` marks a guarded import of a name that compat lacks.
    """

    line: int
    library: Manifest
    text: str
    has_a_fallback: bool = False


class Imports(NamedTuple):
    """A file's imports to rewrite, and the reasons for leaving the others of those libraries."""

    moves: list[Move]
    stays: list[Remark]


def find_moves(names: Names, libraries: Collection[Manifest]) -> list[Move]:
    """Return each of a file's imports that must be rewritten to move these libraries to compat."""
    return sort_imports(names, libraries).moves


def sort_imports(names: Names, libraries: Collection[Manifest]) -> Imports:
    """Return which of a file's imports can move to compat and keep their meaning."""
    uses = _Uses(names)
    wanted = [each for each in _candidates(names, libraries) if _reaches_ours(each, uses)]
    reasons = {id(each): why for each in wanted if (why := _why_it_stays(each, uses))}
    stuck = {_group(each) for each in wanted if id(each) in reasons}
    stays = [
        Remark(each.imported.line, each.library, reasons[id(each)], _is_only_tried(each))
        for each in wanted
        if id(each) in reasons
    ]
    moves = [each for each in wanted if _group(each) not in stuck]
    return Imports(moves, stays)


def find_patches(names: Names, libraries: Collection[Manifest]) -> Iterator[Remark]:
    """Yield each line that changes something in a library, which other files must then see."""
    uses = _Uses(names)
    for move in _candidates(names, libraries):
        for use in uses.of(move.binds):
            target = ".".join([move.meaning, *use.attributes])
            if (use.is_changed or use.given_to in _PATCHERS) and library_of(target):
                yield Remark(use.node.lineno, move.library, f"changes {target}")


def find_borrowed_gaps(names: Names, libraries: Collection[Manifest]) -> Iterator[Remark]:
    """Yield each use of a name that compat lacks, in a library that another file imported."""
    uses, own = _Uses(names), {move.binds for move in _candidates(names, libraries)}
    for name, meanings in names.bound.items():
        library = library_of(meanings[0])
        if library is None or library not in libraries or name in own:
            continue
        for use in uses.of(name):
            if missing := _missing_name(use, meanings):
                text = f"uses {missing}, which compat does not offer, through another file's import"
                yield Remark(use.node.lineno, library, text)


class _Use(NamedTuple):
    """A name with all the attributes that follow it, and the function that it is handed to."""

    node: ast.expr
    attributes: list[str]
    given_to: str

    @property
    def is_changed(self) -> bool:
        """Whether the last attribute is assigned to or deleted."""
        return isinstance(self.node, ast.Attribute) and not isinstance(self.node.ctx, ast.Load)


class _Uses:
    """The uses of a file's imported names. Finding them takes a walk, which few files need."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def of(self, name: str) -> list[_Use]:
        """Return the uses of one name, in any scope."""
        return self._by_name.get(name, [])

    @cached_property
    def _by_name(self) -> dict[str, list[_Use]]:
        nodes = list(ast.walk(self.names.tree))
        calls = [node for node in nodes if isinstance(node, ast.Call) and node.args]
        callees = {id(call.args[0]): _last_name(call.func) for call in calls}
        found: dict[str, list[_Use]] = {}
        for node, _ in self.names.uses(nodes):
            name, *attributes = _parts(node)
            if attributes or isinstance(node.ctx, ast.Load):
                use = _Use(node, attributes, callees.get(id(node), ""))
                found.setdefault(name, []).append(use)
        return found


def _candidates(names: Names, libraries: Collection[Manifest]) -> Iterator[Move]:
    for statement, imports in groupby(names.imports, key=attrgetter("statement")):
        for imported, alias in zip(imports, statement.names, strict=True):
            library = owner_of_package(imported.name)
            if library is not None and library in libraries:
                yield Move(imported, alias, library)


def _group(move: Move) -> object:
    """Return what is equal for the imports that move together or not at all."""
    if isinstance(move.imported.statement, ast.ImportFrom):
        return move.imported.statement
    return move.binds if move.binds_its_package else move.alias


def _reaches_ours(move: Move, uses: _Uses) -> bool:
    """Return whether an import names a replaced module, or binds a package that leads to one."""
    if library_of(move.imported.name):
        return True
    if not move.binds_its_package:
        return False
    ways_in = {module.split(".")[1] for module in move.library.modules if "." in module}
    return any(not use.attributes or use.attributes[0] in ways_in for use in uses.of(move.binds))


def _is_lacking(move: Move) -> bool:
    return bool(library_of(move.imported.name)) and not look_up(move.imported.name).served


def _is_only_tried(move: Move) -> bool:
    return move.imported.optional and _is_lacking(move)


def _why_it_stays(move: Move, uses: _Uses) -> str | None:
    name = move.imported.name
    if _is_lacking(move):
        return f"compat does not offer {look_up(name).name}; an import that names it stays"
    if move.alias.name == "*" and (missing := _missing_from_stars(uses.names)):
        return f"compat does not offer {name}.{missing}, which this file uses, so its import stays"
    if move.library.needs_an_npu and (slower := _slower_on_an_npu(move, uses)):
        return f"an NPU would lose what the original {slower} does for it, so its import stays"
    if not look_up(move.meaning).is_module:
        return None
    for use in uses.of(move.binds):
        if missing := _missing_name(use, uses.names.bound[move.binds]):
            return f"compat does not offer {missing}, which this file uses, so its import stays"
        if library_of(".".join([move.meaning, *use.attributes])):
            continue
        if _looks_at_the_module(use):
            return f"this file looks at the module {move.meaning} itself, so its import stays"
        if move.imported.optional and use.attributes:
            return f"this import also tests for the rest of {move.meaning}, so it stays"
    return None


def _slower_on_an_npu(move: Move, uses: _Uses) -> str | None:
    """Return a name that an import brings, and for which compat calls no kernel of the vendor's."""
    names = [move.imported.name]
    names += [".".join([move.meaning, *use.attributes]) for use in uses.of(move.binds)]
    if move.alias.name == "*":
        read = [node.id for node in ast.walk(uses.names.tree) if isinstance(node, ast.Name)]
        names += [f"{move.imported.name}.{name}" for name in read]
    for entry in map(look_up, names):
        last = entry.name.rpartition(".")[2]
        is_plain = entry.is_module or last in move.library.without_kernels or last.startswith("_")
        has_a_kernel = any("ascend" in backends for backends in entry.ops.values())
        if entry.served and not (is_plain or has_a_kernel):
            return entry.name
    return None


def _missing_from_stars(names: Names) -> str | None:
    """Return a name that can only come from a file's `import *`, and that compat lacks."""
    stars = [each.name for each in names.imports if each.statement.names[0].name == "*"]
    if not all(map(library_of, stars)):
        return None
    read: set[str] = set()
    bound = {*names.bound, *dir(builtins)}
    for node in ast.walk(names.tree):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        bound.update(str(getattr(node, field, "")) for field in _BINDING_FIELDS)
    free = sorted(name for name in read - bound if not name.startswith("_"))
    return next((n for n in free if not any(look_up(f"{s}.{n}").served for s in stars)), None)


def _missing_name(use: _Use, meanings: list[str]) -> str | None:
    """Return the name that compat lacks for a use, unless it serves one of the meanings."""
    attributes = use.attributes[:-1] if use.is_changed else use.attributes
    dotted = [".".join([meaning, *attributes]) for meaning in meanings]
    entries = [look_up(each) for each in dotted if library_of(each)]
    return entries[0].name if entries and not any(each.served for each in entries) else None


def _looks_at_the_module(use: _Use) -> bool:
    """Return whether a use needs more of a portable package than its facade passes on."""
    if not use.attributes:
        return use.given_to in _INSPECTORS
    first = use.attributes[0]
    return first.startswith("_") and first != "__version__"


def _parts(node: ast.expr) -> list[str]:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return [_last_name(node), *reversed(parts)]


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
