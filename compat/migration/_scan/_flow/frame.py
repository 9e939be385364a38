"""The position of a walk through one module, class or function."""

import ast
import builtins
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from compat.migration._scan._flow.records import Mention, Scope, Site
from compat.migration._scan._flow.values import Causes, Imported, Module, State, Value
from compat.migration._scan._judge import Judge, Verdict
from compat.migration._scan._modules import Modules, folder_of
from compat.migration._scan._place import place_in
from compat.migration._scan._syntax import gives_up, last_name
from compat.migration._source.source import Source

# The key of a missing module after `import *`, from which any unbound name is taken to come.
EVERY_NAME = "*"
_REPORTS_A_CRASH = ("exception", "format_exc", "print_exc", "print_exception")
_CAUGHT_BY_ALL = ("Exception", "BaseException")
# The classes that catch each failure: of a module's import, of a name's import, and of a use.
NO_MODULE = ("ModuleNotFoundError", "PackageNotFoundError", "ImportError", *_CAUGHT_BY_ALL)
NO_NAME = ("ImportError", *_CAUGHT_BY_ALL)
BAD_USE = ("AttributeError", "NameError", *_CAUGHT_BY_ALL)


@dataclass
class World:
    """What the walks through one project share. `load` follows a module's top level, once."""

    modules: Modules
    judge: Judge
    load: Callable[[str], Module]
    mentions: list[Mention] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)
    waiting: list[tuple[str, Callable[[], object]]] = field(default_factory=list)

    def scope(self, name: str, parent: Scope | None = None) -> Scope:
        """Return a new scope."""
        self.scopes.append(Scope(name, parent))
        return self.scopes[-1]


@dataclass
class Attempt:
    """A `try` whose body is being followed.

    Attributes:
        handlers: Its `except` clauses.
        taken: The one that a failure leads to.
        state: The state at that failure.
        causes: The imports that fail.
        imports: For each import in its body, whether it is sure to succeed.
    """

    handlers: Sequence[ast.ExceptHandler]
    taken: ast.ExceptHandler | None = None
    state: State | None = None
    causes: Causes = ()
    imports: list[bool] = field(default_factory=list)


@dataclass
class Frame:
    """A body of code that is being followed.

    Attributes:
        world: The project.
        module: The file that it is in.
        source: That file's code.
        moving: The line and dotted name of each import there that `migrate` rewrites.
        scope: Its scope.
        state: Its own names, on the current path.
        outer: The names of the functions around it.
        attributes: What the methods of its class assign to `self`.
        on_import: Whether it runs as the module loads.
        attempts: The `try` statements around the current line, from the outermost.
        returns: The state at each `return`, which holds the result under the name "".
        causes: The failed imports that it has caught.
        closure: In a class inside a function, that function's names.
        shared: The names that it declares `global`.
    """

    world: World
    module: Module
    source: Source
    moving: set[tuple[int, str]]
    scope: Scope
    state: State = field(default_factory=State)
    outer: Mapping[str, Value] = field(default_factory=dict)
    attributes: dict[str, Value] = field(default_factory=dict)
    on_import: bool = True
    attempts: list[Attempt] = field(default_factory=list)
    returns: list[State] = field(default_factory=list)
    causes: Causes = ()
    closure: Mapping[str, Value] = field(default_factory=dict)
    shared: list[str] = field(default_factory=list)

    def look_up(self, name: str) -> Value:
        """Return what a name, or an attribute such as "self.fused", holds here."""
        for names in (self.state.names, self.outer, self.attributes, self.module.names):
            if name in names:
                return names[name]
        starred = self.state.names.get(EVERY_NAME) or self.module.names.get(EVERY_NAME)
        if isinstance(starred, Imported) and name.isidentifier() and not _is_built_in(name):
            return replace(starred, names=(f"{starred.names[0]}.{name}",))
        return None

    def refer_to(self, name: str) -> None:
        """Note that this path names a function, class or file."""
        (self.scope.reaches if self.state.runs else self.scope.avoids).add(name)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Follow code that runs nothing, such as an annotation. It guards nothing either."""
        skipped, avoids = self.state.skipped, self.scope.avoids
        self.state.skipped, self.scope.avoids = True, set()
        yield
        self.state.skipped, self.scope.avoids = skipped, avoids

    def judge(self, names: Sequence[str]) -> Verdict | None:
        """Return the verdict on a dotted name in this file."""
        return self.world.judge.judge(names, folder_of(self.module.file).replace("/", "."))

    def site(self, line: int, guarded: bool = False) -> Site:
        """Return the site of a line on the current path."""
        place = place_in(self.source, self.module.file, line)
        return Site(place, self.scope, guarded or not self.state.runs, self.on_import)

    def mention(
        self, verdict: Verdict, line: int, how: Literal["import", "use", "string"], guarded: bool
    ) -> Mention:
        """Write a mention down, and return it."""
        self.world.mentions.append(Mention(verdict, self.site(line, guarded), how))
        return self.world.mentions[-1]

    def catcher(self, classes: Sequence[str]) -> tuple[Attempt, ast.ExceptHandler] | None:
        """Return the `try` and the clause that catch one of these classes, and then go on."""
        for attempt in reversed(self.attempts):
            handler = next((each for each in attempt.handlers if _catches(each, classes)), None)
            if handler and not (gives_up(handler.body) or _reports_a_crash(handler)):
                return attempt, handler
        return None

    def fail(self, cause: Mention, classes: Sequence[str]) -> None:
        """Raise on this path. Uncaught, it goes on, since the later blockers matter too."""
        if not self.state.runs:
            return
        if caught := self.catcher(classes):
            attempt, handler = caught
            attempt.taken = handler
            attempt.state = attempt.state or self.state.fork()
            attempt.causes += (cause,)
            self.state.skipped = True
        else:
            self.state.failure = self.state.failure or cause

    def insist_on(self, causes: Causes, line: int, raised: Sequence[str] = ()) -> None:
        """Note that a line raises one of the `raised` classes, because these imports failed."""
        classes = (*raised, *_CAUGHT_BY_ALL)
        site = self.site(line, guarded=self.catcher(classes) is not None)
        for cause in causes:
            cause.uses.append(("", site))
            self.fail(cause, classes)


def raised_by(body: Sequence[ast.stmt]) -> list[str]:
    """Return the classes that catch what a block raises, as far as their names tell."""
    raised = [each.exc for each in body if isinstance(each, ast.Raise) and each.exc]
    names = [last_name(each.func if isinstance(each, ast.Call) else each) for each in raised]
    return [*names, "ImportError"] if "ModuleNotFoundError" in names else names


def _is_built_in(name: str) -> bool:
    return name.startswith("__") or hasattr(builtins, name)


def _reports_a_crash(handler: ast.ExceptHandler) -> bool:
    """Return whether a clause catches anything only to print its traceback."""
    calls = [each.func for each in ast.walk(handler) if isinstance(each, ast.Call)]
    return _catches(handler, _CAUGHT_BY_ALL) and any(
        last_name(f) in _REPORTS_A_CRASH for f in calls
    )


def _catches(handler: ast.ExceptHandler, classes: Sequence[str]) -> bool:
    if handler.type is None:
        return True
    listed = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return any(last_name(each) in classes for each in listed)
