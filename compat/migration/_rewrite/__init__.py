"""Plans the move of a project's imports to compat, as far as the program keeps its meaning."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from compat.migration._libraries import Manifest, default_libraries, manifests_named
from compat.migration._rewrite._file import Rewrite, rewrite
from compat.migration._rewrite._plan import FilePlan, clues_to, plan_file
from compat.migration._source.files import Project
from compat.migration._source.forks import (
    Fork,
    find_forks,
    find_library_sources,
    has_a_namesake_beside,
)
from compat.migration._source.reading import Unreadable
from compat.migration._source.source import read_source
from compat.migration._source.top_level import content_of

__all__ = ["FilePlan", "Migration", "Rewrite", "plan_migration", "rewrite_of"]


@dataclass
class Migration:
    """The move of a project.

    Attributes:
        libraries: The libraries that were asked for, without those of which a fork is kept.
        forks: The forks that are kept.
        files: The plan for each file that names one of the libraries.
        held: The libraries of which nothing can move, each with the reason.
        outside: The files that would change, but that only a link out of the project leads to.
        unread: The files that could not be read, and that seem to name one of the libraries.
    """

    libraries: set[Manifest]
    forks: list[Fork]
    files: list[FilePlan] = field(default_factory=list)
    held: dict[Manifest, str] = field(default_factory=dict)
    outside: list[Path] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)


def plan_migration(project: Project, paths: Iterable[Path], only: list[str] | None) -> Migration:
    """Return the move of these files of a project.

    `only` names the libraries to move, even where the project has a fork. By default they are all
    those of which it has none, but for any that must be named.
    """
    forks = find_forks(project)
    kept = [each for each in forks if only is None or each.library.name not in only]
    libraries = _with_companions(default_libraries() if only is None else manifests_named(only))
    libraries -= _with_companions([each.library for each in kept]) - {*manifests_named(only or ())}
    migration = Migration(libraries, kept)
    copies = forks + find_library_sources(project)
    for path in paths:
        if _may_name(path, libraries) and not any(copy.holds(path) for copy in copies):
            _add_file(migration, path, project)
    for library in libraries:
        if why := _why_held(library, migration):
            migration.held[library] = why
    held = _with_companions(migration.held)
    for plan in migration.files:
        is_left = plan.path in migration.outside
        plan.changes = [each for each in plan.changes if not is_left and each.library not in held]
    return migration


def rewrite_of(plan: FilePlan) -> Rewrite:
    """Return a file's bytes before and after its plan, or raise `Unreadable`."""
    return rewrite(plan.path, plan.source, sorted({each.edit for each in plan.changes}))


def _with_companions(libraries: Collection[Manifest]) -> set[Manifest]:
    return {*libraries, *manifests_named(name for each in libraries for name in each.companions)}


def _may_name(path: Path, libraries: Collection[Manifest]) -> bool:
    content = content_of(path).lower()
    return any(clue.encode() in content for clue in clues_to(libraries))


def _add_file(migration: Migration, path: Path, project: Project) -> None:
    libraries = {each for each in migration.libraries if not has_a_namesake_beside(path, each)}
    try:
        plan = plan_file(path, read_source(path), libraries)
    except Unreadable:  # The scan says why.
        migration.unread.append(path)
        return
    migration.files.append(plan)
    if plan.changes and _is_outside(path, project):
        migration.outside.append(path)


def _is_outside(path: Path, project: Project) -> bool:
    """Return whether a link leads out of the project to a file that the user did not name."""
    is_inside = Path(os.path.realpath(path)).is_relative_to(project.root.resolve())
    return not is_inside and not project.is_one_file


def _why_held(library: Manifest, migration: Migration) -> str | None:
    """Return why no import of a library can move without changing what the program does."""
    vetoes: list[str] = []
    ties: list[str] = []
    tried: list[str] = []
    stays = [str(path) for path in migration.unread if _may_name(path, [library])]
    for plan in migration.files:
        vetoes += [f"{plan.place(e.line)} {e.text}" for e in plan.vetoes if e.library is library]
        ties += [f"{plan.place(e.line)} {e.text}" for e in plan.ties if e.library is library]
        for stay in plan.stays:
            if stay.library is library:
                (tried if stay.has_a_fallback else stays).append(plan.place(stay.line))
        if plan.path in migration.outside:
            stays += [plan.place(each.line) for each in plan.changes if each.library is library]
    if vetoes:
        return vetoes[0]
    if stays and ties:
        return f"{ties[0]}, and the import at {stays[0]} cannot move with it"
    if (left := stays + tried) and library.shared_state:
        shared = f"the original and compat would not share {library.shared_state}"
        return f"the import at {left[0]} cannot move, and {shared}"
    return None
