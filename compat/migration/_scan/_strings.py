"""Finds the modules and layers that a file names in strings, which no rewrite reaches."""

import ast
from collections.abc import Iterator
from functools import cache

from compat.migration._libraries import manifests

_IMPORTERS = ("import_module", "__import__")
_CONFIG_FIELDS = ("type", "conv_type")


def last_name(node: ast.expr) -> str:
    """Return `c` for the expressions `a.b.c` and `c`, and "" for any other kind."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def strings_in(node: ast.AST | None) -> list[str]:
    """Return the string literals anywhere inside a node."""
    constants = [each for each in ast.walk(node or ast.Pass()) if isinstance(each, ast.Constant)]
    return [each.value for each in constants if isinstance(each.value, str)]


def string_clues() -> list[str]:
    """Return words, of which any statement that `named_in_strings` would report has one."""
    loaders = [library.loader for library in manifests().values() if library.loader]
    return [*_IMPORTERS, *loaders, *_layers_by_key()]


def named_in_strings(node: ast.AST) -> Iterator[tuple[str, int]]:
    """Yield each dotted name that a call or a dict names by a string, with its line."""
    fields: list[tuple[object, ast.expr]] = []
    if isinstance(node, ast.Dict):
        keys = [getattr(key, "value", None) for key in node.keys]
        fields = list(zip(keys, node.values, strict=True))
    elif isinstance(node, ast.Call):
        fields = [(keyword.arg, keyword.value) for keyword in node.keywords]
        yield from [(name, node.lineno) for name in _loaded_by(node)]
    for field, value in fields:
        is_a_key = field in _CONFIG_FIELDS and isinstance(value, ast.Constant)
        if is_a_key and (layer := _layers_by_key().get(getattr(value, "value", ""))):
            yield layer, value.lineno


def _loaded_by(call: ast.Call) -> Iterator[str]:
    called = last_name(call.func)
    if called in _IMPORTERS and call.args:
        yield from strings_in(call.args[0])[:1]
    for library in manifests().values():
        if called == library.loader and len(call.args) > 1:
            module = ".".join([library.packages[0], *strings_in(call.args[0])])
            if module in library.modules:
                yield from [f"{module}.{entry}" for entry in strings_in(call.args[1])]


@cache
def _layers_by_key() -> dict[str, str]:
    libraries = manifests().values()
    return {each.key: each.layer for library in libraries for each in library.registry_keys}
