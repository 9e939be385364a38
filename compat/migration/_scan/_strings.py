"""Finds the layers and compiled entries that a file names in strings, which no rewrite reaches."""

import ast
from collections.abc import Iterator
from functools import cache

from compat.migration._libraries import manifests
from compat.migration._scan._syntax import last_name, strings_in

_CONFIG_FIELDS = ("type", "conv_type")


def string_clues() -> list[str]:
    """Return words, of which any statement that `named_in_strings` would report has one."""
    loaders = [library.loader for library in manifests().values() if library.loader]
    return [*loaders, *_layers_by_key()]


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
    for library in manifests().values():
        if called == library.loader and len(call.args) > 1:
            module = ".".join([library.packages[0], *strings_in(call.args[0])])
            if module in library.modules:
                yield from [f"{module}.{entry}" for entry in strings_in(call.args[1])]


@cache
def _layers_by_key() -> dict[str, str]:
    libraries = manifests().values()
    return {each.key: each.layer for library in libraries for each in library.registry_keys}
