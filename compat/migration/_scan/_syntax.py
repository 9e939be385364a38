"""Small questions about syntax trees."""

import ast


def last_name(node: ast.expr) -> str:
    """Return `c` for the expressions `a.b.c` and `c`, and "" for any other kind."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def strings_in(node: ast.AST | None) -> list[str]:
    """Return the string literals anywhere inside a node."""
    constants = [each for each in ast.walk(node or ast.Pass()) if isinstance(each, ast.Constant)]
    return [each.value for each in constants if isinstance(each.value, str)]


def defaults_of(signature: ast.arguments) -> dict[str, ast.expr]:
    """Return the default of each parameter that has one."""
    positional = [*signature.posonlyargs, *signature.args]
    pairs = [
        *zip(reversed(positional), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default}
