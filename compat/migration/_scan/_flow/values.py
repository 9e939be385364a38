"""What a name may hold under `compat run`, and how the paths through a block come together."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from compat.migration._scan._flow.records import Mention

Causes = tuple[Mention, ...]


@dataclass(frozen=True)
class Flag:
    """A truth value, or `None`.

    Attributes:
        truth: Whether it is true, or `None` if that is open.
        settled: Whether it follows from what can be imported. A plain constant does not, since
            other code may change it.
        causes: The imports whose failure gives it this value.
        is_none: Whether it is `None`, a mock, or a function that only raises.
        is_mock: Whether it is a mock, which lets any use pass.
        open_parts: The parts of an `and` that leave it open.
    """

    truth: bool | None
    settled: bool = False
    causes: Causes = ()
    is_none: bool = False
    is_mock: bool = False
    open_parts: tuple[ast.expr, ...] = ()


@dataclass(frozen=True)
class Imported:
    """Something from outside the project's Python files.

    Attributes:
        names: The dotted names that it may mean.
        origin: The import that bound it, if that has a verdict.
        is_certain: Whether every path binds it.
        is_attribute: Whether reaching it took an attribute of what was bound.
        is_mocked: Whether a mock has taken its place.
    """

    names: tuple[str, ...]
    origin: Mention | None = None
    is_certain: bool = True
    is_attribute: bool = False
    is_mocked: bool = False

    @property
    def is_absent(self) -> bool:
        """Whether its import fails."""
        return self.origin is not None and self.origin.verdict.state == "absent"


@dataclass(frozen=True)
class Text:
    """A string that is one of `choices`, or a list of them all."""

    choices: tuple[str, ...]
    is_a_list: bool = False


@dataclass(eq=False)
class Function:
    """One of the project's functions. `result` follows its body, once, for what it returns."""

    result: Callable[[], "Value"]


@dataclass(eq=False)
class Module:
    """One of the project's files.

    Attributes:
        file: Its path in the project.
        names: Its globals.
        failure: The import that ends its own, if any does.
        is_script: Whether it tests for `__main__`.
        imports_relatively: Whether it has an import that starts with a dot.
        imports: The files that it imports, each with whether that happens as it loads.
        homes: The folders in which its absolute imports find the project's modules.
    """

    file: str
    names: dict[str, "Value"] = field(default_factory=dict)
    failure: Mention | None = None
    is_script: bool = False
    imports_relatively: bool = False
    imports: set[tuple[str, bool]] = field(default_factory=set)
    homes: set[str] = field(default_factory=set)


Value = Flag | Text | Imported | Function | Module | None
NONE, OPEN = Flag(False, is_none=True), Flag(None)
MOCK = replace(NONE, is_mock=True)


@dataclass
class State:
    """The names on one path. It is `skipped` if it does not run, and `ended` after a `return`."""

    names: dict[str, Value] = field(default_factory=dict)
    skipped: bool = False
    ended: bool = False
    failure: Mention | None = None

    @property
    def runs(self) -> bool:
        """Whether the program gets here."""
        return not (self.skipped or self.ended)

    def fork(self, skipped: bool = False) -> "State":
        """Return a copy, for a branch that does or does not run."""
        return State(dict(self.names), self.skipped or skipped, self.ended, self.failure)


def as_flag(value: Value) -> Flag:
    """Return what a test of a value gives."""
    if isinstance(value, Flag):
        return value if value.settled or value.truth is None else OPEN
    if isinstance(value, Imported) and value.origin and value.is_certain:
        if value.is_absent:
            return Flag(False, True, (value.origin,), is_none=True)
        if value.origin.verdict.kind in ("served", "unserved") and not value.is_attribute:
            return Flag(True, True)
    return OPEN


def either(one: Value, other: Value) -> Value:
    """Return the value of a name that two paths bind. What may be missing wins."""
    if one is other:
        return one
    if isinstance(one, Flag) and isinstance(other, Flag):
        if (one.truth, one.is_none) != (other.truth, other.is_none):
            return None
        causes = tuple(dict.fromkeys(one.causes + other.causes))
        return Flag(one.truth, one.settled or other.settled, causes, one.is_none)
    if not isinstance(one, Imported) or (isinstance(other, Imported) and other.is_absent):
        one, other = other, one
    if not isinstance(one, Imported):
        return None
    if one.is_absent:
        return replace(one, is_certain=one.is_certain and _is_false(other))
    more = other.names if isinstance(other, Imported) else ()
    return Imported(tuple(dict.fromkeys(one.names + more)), one.origin, is_certain=False)


def join(paths: Sequence[State], causes: Causes = ()) -> State:
    """Return the state after several paths, of which `causes` made some be skipped."""
    running = [path for path in paths if path.runs]
    joined = (running or paths)[0].fork()
    for path in (running or paths)[1:]:
        for name, value in path.names.items():
            joined.names[name] = either(joined.names.get(name, value), value)
        joined.failure = joined.failure and path.failure
    if not running:
        joined.skipped = any(path.skipped for path in paths)
        joined.ended = not joined.skipped
        return joined
    for path in paths:
        if path.skipped:
            for name, lost in path.names.items():
                kept = joined.names.get(name, NONE)
                if kept is not lost:
                    joined.names[name] = _in_place_of(lost, kept, causes)
    return joined


def _is_false(value: Value) -> bool:
    return as_flag(value).truth is False or (isinstance(value, Flag) and value.truth is False)


def _in_place_of(lost: Value, kept: Value, causes: Causes) -> Value:
    """Return what a name holds, given what a skipped path would have bound it to."""
    if not isinstance(kept, Flag) or kept.truth is None:
        return kept  # This is a real fallback.
    if not kept.truth and isinstance(lost, Imported) and (lost.is_absent or not causes):
        return replace(lost, is_mocked=True) if kept.is_mock else lost
    if kept.is_none and not causes:
        return kept if isinstance(lost, Flag) else lost
    return replace(kept, settled=True, causes=kept.causes or causes)
