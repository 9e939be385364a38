"""Finds a project's files, and records what it passes over."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from compat.migration._source import ignored
from compat.migration._source.requirements import is_requirements_file

# A link that leaves the project often leads to a data set.
MOST_ENTRIES_BEHIND_A_LINK = 100_000


@dataclass
class Project:
    """The files of a codebase, each once however many links lead to it.

    `passed_over` says why each folder or link that might hold source was not entered.
    """

    root: Path
    python: list[Path] = field(default_factory=list)
    notebooks: list[Path] = field(default_factory=list)
    requirements: list[Path] = field(default_factory=list)
    cuda: list[Path] = field(default_factory=list)
    passed_over: dict[Path, str] = field(default_factory=dict)
    is_one_file: bool = False

    @property
    def sources(self) -> list[Path]:
        """The files that `read_source` takes: Python files and notebooks."""
        return self.python + self.notebooks

    def name_of(self, path: Path) -> str:
        """Return a file's path from the project's root, with forward slashes."""
        return path.relative_to(self.root).as_posix()

    def list_for(self, path: Path) -> list[Path] | None:
        """Return the list in which a file of this name belongs, if there is one."""
        if is_requirements_file(path):
            return self.requirements
        return {".py": self.python, ".ipynb": self.notebooks, ".cu": self.cuda}.get(path.suffix)


def find_project(path: Path) -> Project:
    """Return the project that is this one file, or all that lies in this folder.

    Links are followed, also out of the folder. A file that has a path without links goes by that.
    """
    if os.path.isdir(path):
        return _Walk(path).run()
    project = Project(path.parent, is_one_file=True)
    files = project.list_for(path)
    (project.python if files is None else files).append(path)
    return project


class _Walk:
    """One pass over a folder, which takes the links last."""

    def __init__(self, root: Path) -> None:
        self._project = Project(root)
        self._home = root.resolve()
        self._seen: set[str] = set()
        self._links: deque[tuple[Path, ignored.Rules]] = deque()

    def run(self) -> Project:
        project = self._project
        self._enter(project.root, ignored.inherited_rules(self._home))
        while self._links:
            self._follow(*self._links.popleft())
        for files in (project.python, project.notebooks, project.requirements, project.cuda):
            files.sort()
        return project

    def _enter(self, top: Path, rules: ignored.Rules, most_entries: float = float("inf")) -> None:
        pending = deque([(top, rules)])
        while pending:
            folder, rules = pending.popleft()
            real = os.path.realpath(folder)
            if not self._is_new(real):
                continue
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                self._project.passed_over[folder] = str(error.strerror).lower()
                continue
            most_entries -= len(entries)
            if most_entries < 0:
                limit = f"{MOST_ENTRIES_BEHIND_A_LINK:,}"
                self._project.passed_over[top] = f"a link to over {limit} files, read only in part"
                return
            rules = rules + ignored.rules_in(self._absolute(folder))
            for entry in entries:
                path = folder / entry.name
                if entry.is_symlink():
                    self._links.append((path, rules))
                elif not entry.is_dir():
                    self._add_file(path, os.path.join(real, entry.name))
                elif self._may_enter(path, rules):
                    pending.append((path, rules))

    def _follow(self, link: Path, rules: ignored.Rules) -> None:
        real = os.path.realpath(link)
        if real in self._seen:
            return
        if not os.path.exists(link):
            if not link.suffix or self._project.list_for(link) is not None:
                self._project.passed_over[link] = "a link that leads nowhere"
        elif not os.path.isdir(link):
            self._add_file(link, real)
        elif self._home.is_relative_to(real):
            self._project.passed_over[link] = "a link to a folder that holds the project"
        elif self._may_enter(link, rules):
            self._enter(link, rules, MOST_ENTRIES_BEHIND_A_LINK)

    def _add_file(self, path: Path, real: str) -> None:
        files = self._project.list_for(path)
        if files is not None and self._is_new(real):
            files.append(path)

    def _may_enter(self, folder: Path, rules: ignored.Rules) -> bool:
        if ignored.is_never_source(folder):
            return False
        if reason := ignored.why_not_entered(self._absolute(folder), rules):
            self._project.passed_over[folder] = reason
        return reason is None

    def _is_new(self, real: str) -> bool:
        is_new = real not in self._seen
        self._seen.add(real)
        return is_new

    def _absolute(self, path: Path) -> Path:
        """Return a path from the root of the disk, with the project's own links left in it."""
        return self._home / path.relative_to(self._project.root)
