"""What following a project's code writes down."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from compat.migration._scan._judge import Verdict
from compat.migration._scan._place import Place


@dataclass(eq=False)
class Scope:
    """A module, class or function.

    Attributes:
        name: What other code calls it, or "" if it may run without being named.
        parent: The scope that defines it.
        reaches: The names that its code refers to.
        avoids: The names that it refers to only on paths that do not run under compat.
    """

    name: str
    parent: "Scope | None" = None
    reaches: set[str] = field(default_factory=set)
    avoids: set[str] = field(default_factory=set)


class Site(NamedTuple):
    """A place in the code.

    Attributes:
        place: Where it is.
        scope: What it is in.
        guarded: Whether nothing that is missing can stop the program there.
        on_import: Whether it runs as its module loads.
        is_a_call: Whether it calls what it names.
    """

    place: Place
    scope: Scope
    guarded: bool
    on_import: bool
    is_a_call: bool = False


@dataclass(eq=False)
class Mention:
    """A place that names something with a verdict.

    Attributes:
        verdict: What the name is.
        site: Where it stands.
        how: Whether it is imported, used, or named by a string.
        moves: Whether `migrate` rewrites it.
        uses: The dotted name and site of each use of what it binds. A site that only insists on it,
            as an `assert` does, has the name "".
    """

    verdict: Verdict
    site: Site
    how: Literal["import", "use", "string"]
    moves: bool = False
    uses: list[tuple[str, Site]] = field(default_factory=list)


def avoided_scopes(scopes: Sequence[Scope]) -> set[Scope]:
    """Return the scopes that only paths which do not run refer to. Parents come before children.

    Scopes are matched by name alone, so a doubt leaves a scope running. So does having no caller.
    """
    named = set[str]().union(*[scope.reaches | scope.avoids for scope in scopes])
    avoided: set[Scope] = set()
    while True:
        count = len(avoided)
        running = [scope for scope in scopes if scope not in avoided]
        unreached = named.difference(*[scope.reaches - {scope.name} for scope in running])
        on_dead_paths = set[str]().union(*[scope.avoids for scope in scopes])
        on_dead_paths.update(*[scope.reaches for scope in avoided])
        only_on_dead_paths = unreached & on_dead_paths
        for scope in running:
            if scope.parent in avoided or scope.name in only_on_dead_paths:
                avoided.add(scope)
        if len(avoided) == count:
            return avoided
