"""Follows an expression: notes what it uses, and works out what it gives."""

import ast
import re
from dataclasses import replace
from typing import Literal

from compat.migration._scan._flow.frame import BAD_USE, Frame
from compat.migration._scan._flow.imports import import_by_name, own_module, probe
from compat.migration._scan._flow.probes import meets_a_minimum, module_asked_about, module_named_by
from compat.migration._scan._flow.values import (
    MOCK,
    NONE,
    OPEN,
    Flag,
    Function,
    Imported,
    Module,
    Text,
    Value,
    as_flag,
)
from compat.migration._scan._syntax import last_name

# A look is a test for `None`, or an assignment to another name. A check, such as `isinstance`,
# needs the thing to exist. A use may call it later.
Role = Literal["look", "check", "use", "call"]
_FOLLOWED = (ast.Name, ast.Attribute, ast.Call, ast.BoolOp, ast.IfExp, ast.Compare, ast.UnaryOp)
_MOCK = re.compile(r"(Magic)?Mock")


def evaluate(frame: Frame, node: ast.AST, role: Role = "use") -> Value:
    """Follow an expression, and return its value if that is known."""
    if isinstance(node, ast.Name | ast.Attribute):
        value = _reach(frame, node)
        if isinstance(value, Imported):
            _note_use(frame, value, node.lineno, role)
            return replace(value, is_attribute=False) if role == "look" else value
        return value
    if isinstance(node, ast.Constant):
        return _constant(node.value)
    if isinstance(node, ast.Call):
        return _call(frame, node)
    if isinstance(node, ast.BoolOp):
        return _and_or(frame, node)
    if isinstance(node, ast.Compare):
        return _compare(frame, node)
    if isinstance(node, ast.IfExp):
        return _choice(frame, node, role)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return _negated(test(frame, node.operand))
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        items = [evaluate(frame, each, "check" if role == "check" else "use") for each in node.elts]
        strings = [text for each in items if isinstance(each, Text) for text in each.choices]
        return Text(tuple(strings), is_a_list=True) if strings else None
    _follow_parts(frame, node)
    return None


def test(frame: Frame, node: ast.expr) -> Flag:
    """Follow a condition, and return whether it holds."""
    value = evaluate(frame, node, "look")
    if not isinstance(value, Flag) and (module := module_asked_about(node)):
        value = probe(frame, module, node.lineno) or value
    return as_flag(value)


def key_of(node: ast.expr) -> str | None:
    """Return the key under which a state holds a name, or an attribute of `self`."""
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self":
        return f"self.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def loop_over(frame: Frame, target: ast.expr, items: ast.expr) -> None:
    """Bind a loop's variable, which may go through the names of modules."""
    value = evaluate(frame, items)
    evaluate(frame, target)
    if isinstance(value, Text) and value.is_a_list and isinstance(target, ast.Name):
        frame.state.names[target.id] = Text(value.choices)


def _constant(value: object) -> Value:
    if isinstance(value, str):
        return Text((value,))
    if isinstance(value, bool):
        return Flag(value)
    return NONE if value is None else None


def _follow_parts(frame: Frame, node: ast.AST) -> None:
    """Follow the parts of a node that means nothing itself. A long sum needs no deep stack."""
    before = frame.state
    if hasattr(node, "generators") or isinstance(node, ast.Lambda):
        frame.state = before.fork()
        for loop in getattr(node, "generators", ()):
            loop_over(frame, loop.target, loop.iter)
            for condition in loop.ifs:
                frame.state.skipped |= test(frame, condition).truth is False
    pending = [node]
    for parent in pending:
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, _FOLLOWED) or hasattr(child, "generators"):
                evaluate(frame, child)
            elif isinstance(child, ast.arg):
                frame.state.names[child.arg] = None
            elif not isinstance(child, ast.Constant | ast.comprehension):
                pending.append(child)
    frame.state = before


def _reach(frame: Frame, node: ast.Name | ast.Attribute) -> Value:
    """Return the value of a name or of a chain of attributes."""
    if isinstance(node, ast.Name):
        if not isinstance(node.ctx, ast.Load):
            frame.state.names[node.id] = None
            return None
        frame.refer_to(node.id)
        return frame.look_up(node.id)
    frame.refer_to(node.attr)
    if key := key_of(node):
        return frame.look_up(key)
    if isinstance(node.value, ast.Name | ast.Attribute):
        owner = _reach(frame, node.value)
    else:
        owner = evaluate(frame, node.value)
    if isinstance(owner, Imported):
        names = tuple(f"{name}.{node.attr}" for name in owner.names)
        return replace(owner, names=names, is_attribute=True)
    if isinstance(owner, Module):
        return _attribute_of(frame, owner, node.attr)
    _need(frame, owner, node.lineno)
    return None


def _attribute_of(frame: Frame, module: Module, name: str) -> Value:
    if name in module.names:
        return module.names[name]
    up = "." * (frame.module.file.count("/") + 1)
    path = module.file.removesuffix(".py").removesuffix("__init__").strip("/").replace("/", ".")
    return own_module(frame, up + f"{path}.{name}".lstrip(".")) or Imported((f".{path}.{name}",))


def _need(frame: Frame, value: Value, line: int) -> None:
    """Note a use of a name that a failed import has left empty."""
    if isinstance(value, Flag) and value.is_none and not (value.is_mock and frame.on_import):
        frame.insist_on(value.causes, line)


def _note_use(frame: Frame, value: Imported, line: int, role: Role) -> None:
    verdict = frame.judge(value.names)
    if verdict is None or (role == "look" and not value.is_attribute):
        return
    is_a_placeholder = verdict.state == "hollow" and verdict.kind == "unserved"
    is_harmless = is_a_placeholder and role in ("look", "check")
    is_harmless |= value.is_mocked and frame.on_import
    guarded = is_harmless or frame.catcher(BAD_USE) is not None
    origin = value.origin if value.origin and value.origin.verdict.state != "works" else None
    if verdict.at_each_use or (origin is None and verdict.state != "works"):
        own = frame.mention(verdict, line, "use", guarded)
        origin = origin or own
    if origin and verdict.state != "works":
        site = frame.site(line, guarded)._replace(is_a_call=role == "call")
        origin.uses.append((value.names[0], site))
        if verdict.state == "absent" and guarded:
            frame.fail(origin, BAD_USE)


def _call(frame: Frame, call: ast.Call) -> Value:
    function, name = evaluate(frame, call.func, "call"), last_name(call.func)
    _need(frame, function, call.lineno)
    roles: dict[str, Role] = {"hasattr": "look", "bool": "look", "callable": "look"}
    role: Role = "check" if name in ("isinstance", "issubclass") else roles.get(name, "use")
    values = [evaluate(frame, each, role) for each in call.args]
    keywords = {each.arg: evaluate(frame, each.value) for each in call.keywords}
    if name in roles and values:
        return _has(frame, *values[:2]) if name == "hasattr" else as_flag(values[0])
    if name == "getattr" and len(values) == 2:
        return _get(frame, *values, line=call.lineno)
    if named := module_named_by(call, function, values, keywords):
        follow = import_by_name if named.raises else probe
        results = [follow(frame, module, call.lineno) for module in named.modules]
        return results[0] if len(results) == 1 and named.gives_the_module else None
    if (answer := meets_a_minimum(name, values)) is not None:
        return Flag(answer, True)
    if isinstance(function, Function) and not call.args and not call.keywords:
        result = function.result()
        return result if isinstance(result, Imported) or as_flag(result).settled else None
    return MOCK if _MOCK.fullmatch(name) else None


def _attribute(owner: Value, attribute: Value) -> Imported | None:
    if not (isinstance(owner, Imported) and isinstance(attribute, Text)):
        return None
    names = tuple(f"{name}.{each}" for name in owner.names for each in attribute.choices)
    return replace(owner, names=names, is_attribute=True)


def _has(frame: Frame, owner: Value, attribute: Value = None) -> Value:
    if as_flag(owner).truth is False:
        return replace(as_flag(owner), is_none=False)
    inner = _attribute(owner, attribute)
    verdict = frame.judge(inner.names) if inner else None
    return Flag(verdict.state != "absent", True) if verdict and verdict.at_each_use else None


def _get(frame: Frame, *values: Value, line: int) -> Value:
    if inner := _attribute(*values):
        _note_use(frame, inner, line, "look")
    return inner


def _negated(flag: Flag) -> Flag:
    return OPEN if flag.truth is None else Flag(not flag.truth, True, flag.causes)


def _and_or(frame: Frame, node: ast.BoolOp) -> Flag:
    """Follow `and` or `or`, whose later parts are skipped once one decides it."""
    decides, before = isinstance(node.op, ast.Or), frame.state.skipped
    flags = []
    for part in node.values:
        flags.append(test(frame, part))
        frame.state.skipped |= flags[-1].truth is decides
    frame.state.skipped = before
    if deciding := [flag for flag in flags if flag.truth is decides]:
        return Flag(decides, True, deciding[0].causes)
    causes = tuple(cause for flag in flags for cause in flag.causes)
    open_parts = [part for part, flag in zip(node.values, flags, strict=True) if flag.truth is None]
    if open_parts:
        return OPEN if decides else Flag(None, causes=causes, open_parts=tuple(open_parts))
    return Flag(not decides, True, causes)


def _compare(frame: Frame, node: ast.Compare) -> Flag:
    operator, other = node.ops[0], node.comparators[0]
    constant = other.value if isinstance(other, ast.Constant) else ...
    if constant is None or isinstance(constant, bool):
        flag = test(frame, node.left)
        if flag.truth is None or (constant is None and not flag.truth and not flag.is_none):
            return OPEN
        is_equal = Flag(flag.truth == bool(constant), True, flag.causes)
        return is_equal if isinstance(operator, ast.Is | ast.Eq) else _negated(is_equal)
    for part in (node.left, *node.comparators):
        evaluate(frame, part, "check")
    # `if mode == "fast" and not HAVE_IT: mode = "slow"` settles the later tests of `mode`.
    return as_flag(frame.look_up(ast.unparse(node))) if isinstance(constant, str) else OPEN


def _choice(frame: Frame, node: ast.IfExp, role: Role) -> Value:
    truth, before = test(frame, node.test).truth, frame.state.skipped
    values = {}
    for case, part in ((True, node.body), (False, node.orelse)):
        frame.state.skipped = before or truth is (not case)
        values[case] = evaluate(frame, part, role if truth is case else "use")
    frame.state.skipped = before
    return None if truth is None else values[truth]
