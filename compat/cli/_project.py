"""What `scan` and `migrate` share."""

import gc
import os
from collections.abc import Collection
from pathlib import Path

from compat._base.user_errors import FileError
from compat._bench.progress import progress
from compat.migration._libraries import Manifest
from compat.migration._scan import Finding, Scan, scan
from compat.migration._source.files import Project, find_project


def scan_all(path: Path, named: Collection[Manifest] = ()) -> Scan:
    """Scan the project at a file or folder, and show progress meanwhile.

    The `named` libraries are replaced even if the project has its own copies.
    """
    if not os.path.exists(path):
        raise FileError(path, "no such file or folder")
    project = find_project(path)
    gc.disable()  # Syntax trees have no cycles, and looking for some takes a third of the time.
    try:
        return scan(project, progress(project.sources, "Reading"), named)
    finally:
        gc.enable()


def scan_path(path: Path, named: Collection[Manifest] = ()) -> tuple[Project, list[Finding]]:
    """Return the project at a file or folder, with its findings."""
    found = scan_all(path, named)
    return found.project, found.findings


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
