"""Small questions about syntax trees."""

import ast
from collections.abc import Sequence


def last_name(node: ast.expr) -> str:
    """Return `c` for the expressions `a.b.c` and `c`, and "" for any other kind."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def strings_in(node: ast.AST | None) -> list[str]:
    """Return the string literals anywhere inside a node."""
    constants = [each for each in ast.walk(node or ast.Pass()) if isinstance(each, ast.Constant)]
    return [each.value for each in constants if isinstance(each.value, str)]


def gives_up(body: Sequence[ast.stmt]) -> bool:
    """Return whether a block raises or exits, whatever happens in it."""
    calls = [each.value for each in body if isinstance(each, ast.Expr)]
    exits = any(isinstance(c, ast.Call) and last_name(c.func) in ("exit", "quit") for c in calls)
    return exits or any(isinstance(each, ast.Raise) for each in body)


def defaults_of(signature: ast.arguments) -> dict[str, ast.expr]:
    """Return the default of each parameter that has one."""
    positional = [*signature.posonlyargs, *signature.args]
    pairs = [
        *zip(reversed(positional), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default}
