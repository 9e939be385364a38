"""Reads which names a facade offers from its source, since importing it would import torch."""

import ast
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from compat._base.aliases import is_under

_PACKAGE = Path(__file__).parents[2]
_BELOW_THE_FACADES = ("compat.backends", "compat.dispatch")


@cache
def source_file(module: str) -> Path | None:
    """Return the file of one of compat's modules, or `None` if it has no such module."""
    path = _PACKAGE.joinpath(*module.split(".")[1:])
    files = path / "__init__.py", path.with_name(f"{path.name}.py")
    return next((file for file in files if file.is_file()), None)


@cache
def public_submodules(module: str) -> list[str]:
    """Return the last names of the public modules directly inside one of compat's modules."""
    file = source_file(module)
    if file is None or file.name != "__init__.py":
        return []
    names = {path.stem for path in file.parent.iterdir() if not path.name.startswith(("_", "."))}
    return sorted(name for name in names if source_file(f"{module}.{name}"))


@cache
def offered_names(module: str) -> frozenset[str]:
    """Return the classes, functions and constants that a module of a facade offers.

    What it imports for its own use is left out, unless its `__all__` or a parent's has that name.
    The stand-ins that a module's `__getattr__` makes are left out too, since they cannot be used.
    """
    exported = exported_names(module)
    names = set(exported).difference(public_submodules(module))
    parts = module.split(".")
    parents = [".".join(parts[:count]) for count in range(2, len(parts))]
    exported = exported.union(*map(exported_names, parents))
    for name, origin in _bindings(module):
        is_public = not name.startswith("_") or name == "__version__"
        if name in exported or (is_public and (origin == module or _is_a_public_facade(origin))):
            names.add(name)
    return frozenset(names)


@cache
def placeholders(module: str) -> frozenset[str]:
    """Return the names that a module's `__getattr__` makes stand-ins for."""
    for statement in _statements(module):
        if isinstance(statement, ast.Assign) and "__getattr__" in _assigned(statement):
            if isinstance(statement.value, ast.Attribute):  # It is a submodule's.
                return placeholders(f"{module}.{ast.unparse(statement.value.value)}")
            constants = [node for node in ast.walk(statement) if isinstance(node, ast.Constant)]
            return frozenset(name for each in constants for name in str(each.value).split())
    return frozenset()


@cache
def exported_names(module: str) -> frozenset[str]:
    """Return the strings that are written in a module's `__all__`."""
    names = set()
    for statement in _statements(module):
        if "__all__" in _assigned(statement):
            constants = [node for node in ast.walk(statement) if isinstance(node, ast.Constant)]
            names |= {each.value for each in constants if isinstance(each.value, str)}
    return frozenset(names)


def _is_a_public_facade(module: str) -> bool:
    is_below = any(is_under(layer, module) for layer in _BELOW_THE_FACADES)
    return is_under("compat", module) and "._" not in module and not is_below


def _bindings(module: str) -> Iterator[tuple[str, str]]:
    """Yield each name that is bound to anything but a module, with the module that it came from."""
    for statement in _statements(module):
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield statement.name, module
        elif isinstance(statement, ast.ImportFrom):
            yield from _imported(statement, module)
        else:
            yield from [(name, module) for name in _assigned(statement)]


def _imported(statement: ast.ImportFrom, module: str) -> Iterator[tuple[str, str]]:
    origin = statement.module or ""
    if statement.level:
        is_package = str(source_file(module)).endswith("__init__.py")
        package = module if is_package else module.rpartition(".")[0]
        origin = f"{package.rsplit('.', statement.level - 1)[0]}.{origin}".rstrip(".")
    if not is_under("compat", origin):
        yield from [(alias.asname or alias.name, origin) for alias in statement.names]
        return
    for alias in statement.names:
        if alias.name == "*":
            yield from [(name, origin) for name in exported_names(origin) or offered_names(origin)]
        elif source_file(f"{origin}.{alias.name}") is None or _hides_its_module(origin, alias.name):
            yield alias.asname or alias.name, origin


def _hides_its_module(package: str, name: str) -> bool:
    """Return whether a package imports a function in the place of the module that defines it."""
    imports = [each for each in _statements(package) if isinstance(each, ast.ImportFrom)]
    return any(
        each.module in (name, f"{package}.{name}") and alias.name == name
        for each in imports
        for alias in each.names
    )


def _assigned(statement: ast.stmt) -> list[str]:
    targets: Sequence[ast.expr] = []
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign) and statement.value:
        targets = [statement.target]
    names = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


@cache
def _statements(module: str) -> list[ast.stmt]:
    """Return the statements that run at a module's top level, those under `if` and `try` too."""
    file = source_file(module)
    statements = ast.parse(file.read_bytes()).body if file else []
    for statement in statements:  # The list grows as it is read.
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING":
            statements += statement.orelse
        elif isinstance(statement, ast.If | ast.Try):
            statements += statement.body + statement.orelse
    return statements
