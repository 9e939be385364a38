"""What `scan` and `migrate` share."""

import gc
import os
from pathlib import Path

from compat._base.user_errors import FileError
from compat._bench.progress import progress
from compat.migration._scan import Finding, scan
from compat.migration._source.files import Project, find_project


def scanned(path: Path) -> tuple[Project, list[Finding]]:
    if not os.path.exists(path):
        raise FileError(path, "no such file or folder")
    project = find_project(path)
    gc.disable()  # Syntax trees have no cycles, and looking for some takes a third of the time.
    try:
        return project, scan(project, progress(project.python, "Reading"))
    finally:
        gc.enable()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
