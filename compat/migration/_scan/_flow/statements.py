"""Follows a block of statements along the paths that it takes under `compat run`."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from compat.migration._scan._devices import check_for_cuda
from compat.migration._scan._flow.expressions import evaluate, key_of, loop_over, test
from compat.migration._scan._flow.frame import Attempt, Frame, raised_by
from compat.migration._scan._flow.imports import follow_import, follow_import_from
from compat.migration._scan._flow.records import Scope
from compat.migration._scan._flow.values import (
    MOCK,
    NONE,
    Flag,
    Function,
    Imported,
    State,
    Text,
    Value,
    as_flag,
    either,
    join,
)
from compat.migration._scan._judge import Verdict
from compat.migration._scan._packages import COMPILERS
from compat.migration._scan._registries import taken_key
from compat.migration._scan._syntax import defaults_of, gives_up, last_name

_Def = ast.FunctionDef | ast.AsyncFunctionDef
# Python, torch or a registry calls these, though no line names them.
_CALLED_UNNAMED = re.compile(r"__\w+__|forward|backward|setup_context")
_REGISTERS = re.compile("regist|route|command|fixture", re.IGNORECASE)


def follow(frame: Frame, block: Sequence[ast.stmt]) -> None:
    """Follow statements in order. The bodies of functions wait until their module has loaded."""
    for node in block:
        match node:
            case ast.Expr():
                evaluate(frame, node.value)
            case ast.Assign():
                _assign(frame, node.targets, node.value)
            case ast.AnnAssign():
                _annotation(frame, node.annotation)
                if node.value:
                    _assign(frame, [node.target], node.value)
            case ast.Import():
                follow_import(frame, node)
            case ast.ImportFrom():
                follow_import_from(frame, node)
            case ast.If() if last_name(node.test) == "TYPE_CHECKING":
                with frame.aside():
                    follow(frame, node.body)
                follow(frame, node.orelse)
            case ast.If():
                _if(frame, node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                _function(frame, node)
            case ast.ClassDef():
                _class(frame, node)
            case ast.Return() | ast.Continue() | ast.Break():
                _leave(frame, node)
            case ast.Assert():
                _note_a_check_for_cuda(frame, node)
                if (flag := test(frame, node.test)).truth is False:
                    frame.insist_on(flag.causes, node.lineno, ["AssertionError"])
            case ast.With() | ast.AsyncWith():
                _with(frame, node)
            case ast.For() | ast.AsyncFor():
                loop_over(frame, node.target, node.iter)
                _any_of(frame, [node.body, node.orelse, []])
            case ast.While():
                evaluate(frame, node.test, "look")
                _any_of(frame, [node.body, node.orelse, []])
            case ast.Match():
                evaluate(frame, node.subject)
                _any_of(frame, [*[case.body for case in node.cases], []])
            case ast.Global():
                frame.shared += node.names
            case _ if hasattr(node, "handlers"):  # `try`, with `except` or `except*`.
                _try(frame, **dict(ast.iter_fields(node)))
            case _:
                evaluate(frame, node)


def _assign(frame: Frame, targets: Sequence[ast.expr], source: ast.expr) -> None:
    match targets, source:
        case [ast.Tuple(names)], ast.Tuple(parts) if len(names) == len(parts):
            for name, part in zip(names, parts, strict=True):
                _assign(frame, [name], part)
            return
    keys = [key_of(target) for target in targets]
    value = evaluate(frame, source, "look" if all(keys) else "use")
    for target, key in zip(targets, keys, strict=True):
        if key is not None:
            _bind(frame, key, value)
        elif isinstance(target, ast.Attribute):  # It may set what is not there yet.
            evaluate(frame, target.value, "check")
        else:
            evaluate(frame, target)
    if (
        keys == ["__all__"]
        and isinstance(value, Text)
        and frame.module.file.endswith("__init__.py")
    ):
        for exported in value.choices:  # The package's users may call these.
            frame.refer_to(exported)


def _bind(frame: Frame, key: str, value: Value) -> None:
    held = frame.state.names.get(key)
    if value in (NONE, MOCK) and isinstance(held, Imported) and held.is_absent:
        value = replace(held, is_mocked=value == MOCK)  # It is still what is missing.
    frame.state.names[key] = value


def _annotation(frame: Frame, node: ast.expr | None) -> None:
    """Follow an annotation. Only an attribute in one can fail, and only where it is evaluated."""
    is_postponed = frame.module.names.get("annotations") == Imported(("__future__.annotations",))
    if isinstance(node, ast.Attribute) and not is_postponed:
        evaluate(frame, node, "check")
    elif node is not None:
        with frame.aside():
            evaluate(frame, node, "check")


def _leave(frame: Frame, node: ast.Return | ast.Continue | ast.Break) -> None:
    if isinstance(node, ast.Return):
        value = evaluate(frame, node.value) if node.value else NONE
        if not frame.state.ended:
            frame.returns.append(State({"": value}, frame.state.skipped))
    frame.state.ended = True


def _any_of(frame: Frame, blocks: Sequence[Sequence[ast.stmt]]) -> None:
    before, paths = frame.state, []
    for block in blocks:
        frame.state = before.fork()
        follow(frame, block)
        paths.append(frame.state)
    frame.state = join(paths)


def _if(frame: Frame, node: ast.If) -> None:
    flag = test(frame, node.test)
    _note_a_check_for_cuda(frame, node)
    before, paths = frame.state, []
    for case, block in ((True, node.body), (False, node.orelse)):
        frame.state = before.fork(skipped=flag.truth is (not case))
        if flag.truth is case and flag.causes and gives_up(block):
            frame.insist_on(flag.causes, node.lineno, raised_by(block))
        follow(frame, block)
        paths.append(frame.state)
    frame.state = join(paths, flag.causes)
    if flag.causes and len(flag.open_parts) == 1 and not gives_up(node.body):
        _note_an_option_turned_off(frame, flag, before, paths[0])


def _note_a_check_for_cuda(frame: Frame, node: ast.Assert | ast.If) -> None:
    if asked := check_for_cuda(node):
        verdict = Verdict("device_check", asked, "must name CUDA, which it does only on a GPU")
        frame.mention(verdict, node.lineno, "use", guarded=False)


def _note_an_option_turned_off(frame: Frame, flag: Flag, before: State, inside: State) -> None:
    """Settle `fused` after `if fused and not HAVE_IT: fused = False`, or after a `return` there."""
    (option,) = flag.open_parts
    key = key_of(option.left if isinstance(option, ast.Compare) else option)
    if key and (not inside.runs or inside.names.get(key) is not before.names.get(key)):
        frame.state.names[ast.unparse(option)] = Flag(False, True, flag.causes)


def _with(frame: Frame, node: ast.With | ast.AsyncWith) -> None:
    handlers = []
    for item in node.items:
        evaluate(frame, item)
        context = item.context_expr
        if isinstance(context, ast.Call) and last_name(context.func) == "suppress":
            handlers.append(ast.ExceptHandler(ast.Tuple(context.args), None, []))
    if handlers:
        _try(frame, node.body, handlers, [], [])
    else:
        follow(frame, node.body)


def _try(
    frame: Frame,
    body: list[ast.stmt],
    handlers: list[ast.ExceptHandler],
    orelse: list[ast.stmt],
    finalbody: list[ast.stmt],
) -> None:
    before, attempt = frame.state.fork(), Attempt(handlers)
    frame.attempts.append(attempt)
    follow(frame, body)
    frame.attempts.pop()
    fails = attempt.taken is not None and frame.state.skipped
    succeeds = attempt.taken is None and bool(attempt.imports) and all(attempt.imports)
    follow(frame, orelse)
    paths = [frame.state]
    for handler in handlers:
        is_skipped = succeeds or (fails and handler is not attempt.taken)
        frame.state = (attempt.state or before).fork(is_skipped)
        if handler.name:
            frame.state.names[handler.name] = None
        follow(frame, handler.body)
        # A clause that raises does not lead to the lines below.
        frame.state.ended |= gives_up(handler.body)
        paths.append(frame.state)
    frame.causes += attempt.causes
    frame.state = joined = join(paths, attempt.causes)
    if finalbody:
        frame.state = replace(joined, skipped=before.skipped, ended=before.ended)
        follow(frame, finalbody)
        frame.state.skipped |= joined.skipped
        frame.state.ended |= joined.ended


def _scope_of(frame: Frame, node: _Def | ast.ClassDef) -> Scope:
    decorators = [getattr(each, "func", each) for each in node.decorator_list]
    is_registered = any(_REGISTERS.search(last_name(each)) for each in decorators)
    is_unnamed = is_registered or _CALLED_UNNAMED.fullmatch(node.name)
    return frame.world.scope("" if is_unnamed else node.name, frame.scope)


def _class(frame: Frame, node: ast.ClassDef) -> None:
    for each in [*node.decorator_list, *node.keywords]:
        evaluate(frame, each)
    for decorator in node.decorator_list:
        if verdict := taken_key(decorator, node.name, frame.world.judge.replaced):
            frame.mention(verdict, decorator.lineno, "use", guarded=False)
    scope = _scope_of(frame, node)
    inside = replace(frame, scope=scope, state=frame.state.fork(), attributes={})
    inside.closure = frame.closure if frame.on_import else frame.state.names
    for base in node.bases:
        # Subclassing a placeholder is harmless until the subclass is used.
        value = evaluate(frame, base, "check")
        if isinstance(value, Imported) and not value.is_absent:
            evaluate(inside, base)
        elif isinstance(value, Flag) and value.is_none:
            frame.insist_on(value.causes, base.lineno)
    follow(inside, node.body)
    frame.state.names[node.name] = None


def _function(frame: Frame, node: _Def) -> None:
    scope, signature = _scope_of(frame, node), node.args
    state = State(skipped=not frame.state.runs)
    closure = {} if frame.on_import else frame.closure or frame.state.names
    inside = replace(frame, scope=scope, state=state, outer={**frame.outer, **closure})
    inside.on_import, inside.closure, inside.causes = False, {}, ()
    inside.attempts, inside.returns, inside.shared = [], [], []
    for decorator in node.decorator_list:
        _decorate(frame, inside, decorator, node)
    named = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]
    for parameter in filter(None, [*named, signature.vararg, signature.kwarg]):
        _annotation(frame, parameter.annotation)
        state.names[parameter.arg] = None
    _annotation(frame, node.returns)
    for name, default in defaults_of(signature).items():
        if as_flag(value := evaluate(frame, default)).causes:
            state.names[name] = value
    body = _Body(inside, node.body)
    frame.world.waiting.append((frame.module.file, body.result))
    _bind(frame, node.name, NONE if gives_up(node.body) else Function(body.result))


def _decorate(frame: Frame, inside: Frame, decorator: ast.expr, node: _Def) -> None:
    """Follow a decorator, and note a function that it compiles to a GPU's kernel."""
    called = decorator.func if isinstance(decorator, ast.Call) else decorator
    if last_name(called) not in ("jit", "autotune", "heuristics"):
        evaluate(frame, decorator, "call")
        return
    value = evaluate(frame, called, "call")
    verdict = frame.judge(value.names) if isinstance(value, Imported) else None
    if verdict and verdict.name in COMPILERS and last_name(called) == "jit":
        kernel = Verdict("kernel", node.name, f"is a {verdict.name} kernel", "absent", verdict.name)
        inside.mention(kernel, node.lineno, "use", guarded=False)


class _Body:
    """A function's body, which is followed once: when a call needs its result, or else later."""

    def __init__(self, frame: Frame, block: Sequence[ast.stmt]) -> None:
        self._unread: tuple[Frame, Sequence[ast.stmt]] | None = frame, block
        self._result: Value = None

    def result(self) -> Value:
        """Return what the function returns, if that is known."""
        if self._unread:
            (frame, block), self._unread = self._unread, None
            follow(frame, block)
            for key, value in frame.state.names.items():
                if key.startswith("self."):
                    frame.attributes[key] = either(frame.attributes.get(key, value), value)
                elif key in frame.shared:
                    frame.module.names[key] = value
            if frame.returns:
                self._result = join(frame.returns, frame.causes).names[""]
        return self._result
