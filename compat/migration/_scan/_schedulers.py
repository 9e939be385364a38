"""Finds a project's own copy of the SDE step, which `compat.scheduler` could take the place of.

Projects rename the function as they copy it, but keep the names inside it.
"""

import ast
import re
from collections.abc import Iterator

from compat.migration._scan._syntax import last_name

_OURS = "FlowMatchSDEDiscreteScheduler"
_SAME_CLASS = "can be imported from compat.scheduler instead, with the same signatures"
_SAME_STEP = f"can give way to compat.scheduler.{_OURS}, which works in stock pipelines"
_MEAN = re.compile(r"\bprev\w*_mean\b")


def own_sde_steps(tree: ast.Module, code: str) -> Iterator[tuple[str, int, str]]:
    """Yield the name and line of each function or class with such a step, and what to do."""
    if "log_prob" not in code or not _MEAN.search(code):
        return
    # A class comes before its methods, and stands for them.
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        if isinstance(node, ast.ClassDef) and any(map(_is_an_sde_step, node.body)):
            yield node.name, node.lineno, _SAME_CLASS if node.name == _OURS else _SAME_STEP
        elif isinstance(node, ast.FunctionDef) and _is_an_sde_step(node):
            yield node.name, node.lineno, _SAME_STEP
        else:
            nodes += [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr)]


def _is_an_sde_step(node: ast.AST) -> bool:
    """Return whether a function works out a step's mean from sigmas, and a log-probability.

    DDIM's step does so too, from `alphas_cumprod`, and a trainer only unpacks the two.
    """
    if not isinstance(node, ast.FunctionDef):
        return False
    inside = list(ast.walk(node))
    names = {last_name(each) for each in inside if isinstance(each, ast.expr)}
    assignments = [each for each in inside if isinstance(each, ast.Assign)]
    bound = [last_name(each.targets[0]) for each in assignments]
    sums = [last_name(each.targets[0]) for each in assignments if isinstance(each.value, ast.BinOp)]
    is_a_flow = bool(names & {"sigma", "sigmas"}) and "alphas_cumprod" not in names
    return is_a_flow and any(map(_MEAN.match, sums)) and any("log_prob" in name for name in bound)
