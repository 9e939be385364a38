"""Finds the classes that a project registers under a key which one of compat's layers holds."""

import ast
from collections.abc import Iterable

from compat.migration._libraries import Manifest
from compat.migration._scan._judge import Verdict
from compat.migration._scan._syntax import last_name, strings_in


def taken_key(decorator: ast.expr, class_name: str, replaced: Iterable[Manifest]) -> Verdict | None:
    """Return the verdict on a class's decorator, if the registry would refuse its key as taken."""
    match decorator:
        case ast.Call(ast.Attribute(owner, "register_module"), positional, keywords):
            arguments = dict(zip(("name", "force"), positional, strict=False))
            arguments |= {each.arg: each.value for each in keywords if each.arg}
        case _:
            return None
    if "force" in arguments and getattr(arguments["force"], "value", True):
        return None
    registry = last_name(owner)
    asked = strings_in(arguments["name"]) if "name" in arguments else [class_name]
    for library in replaced:
        for each in library.registry_keys:
            if each.registry == registry and each.key in asked:
                detail = "is registered here, where compat has put its own layer"
                return Verdict("taken_key", each.key, detail, "absent", cause=registry)
    return None
