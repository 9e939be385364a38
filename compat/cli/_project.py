"""What `scan` and `migrate` share."""

import gc
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from compat._base.user_errors import FileError
from compat._bench.progress import progress
from compat.migration._libraries import Manifest, owner_of_package
from compat.migration._rewrite import plan_migration
from compat.migration._scan import Finding, Scan, scan
from compat.migration._source.files import Project, find_project
from compat.migration._source.top_level import content_of


def scan_all(path: Path) -> Scan:
    """Scan the project at a file or folder, and mark just what `migrate` would rewrite in it."""
    with _without_collecting():
        found = scan_path(path)
        _mark_moves(found.project, found.findings)
    return found


def scan_path(path: Path, named: Collection[Manifest] = ()) -> Scan:
    """Scan the project at a file or folder, and show progress meanwhile.

    The `named` libraries are replaced even if the project has its own copies.
    """
    if not os.path.exists(path):
        raise FileError(path, "no such file or folder")
    project = find_project(path)
    with _without_collecting():
        return scan(project, progress(project.sources, "Reading"), named)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def in_words(items: list[str]) -> str:
    """Return a list as a phrase, such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _mark_moves(project: Project, findings: list[Finding]) -> None:
    """Settle each finding's `migrate`, since what one file does may keep another's imports."""
    served = [each for each in findings if each.kind == "served" and owner_of_package(each.name)]
    telling = [each for each in findings if each.kind == "skipped" or owner_of_package(each.name)]
    naming = {project.root / each.file for each in telling}
    paths = [p for p in project.sources if p in naming or b"sys.modules" in content_of(p)]
    plans = plan_migration(project, paths, only=None).files
    moving = {(plan.place(each.line), each.library) for plan in plans for each in plan.changes}
    for each in served:
        moves = (str(project.root / each.place), owner_of_package(each.name)) in moving
        if moves and each.detail:
            each.detail, each.migrate = "is named by a string", True
        each.migrate &= moves


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the collector. Looking for cycles in syntax trees takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
