"""Finds and reads a project's source files, without importing any."""

import ast
import os
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

MOST_BYTES = 2 * 2**20
_SHALLOW_BYTES = 20_000
_NEVER_SOURCE = ("__pycache__", "dist-packages", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_Rules = list[tuple[Path, GitIgnoreSpec]]


class Unreadable(Exception):
    """A file cannot be read as Python. The message says why, and `line` where."""

    def __init__(self, cause: str, line: int = 1) -> None:
        super().__init__(cause)
        self.line = line


@dataclass
class Project:
    """The Python and CUDA files of a codebase.

    `passed_over` says why each folder or link that might hold source was not entered.
    """

    root: Path
    python: list[Path] = field(default_factory=list)
    cuda: list[Path] = field(default_factory=list)
    passed_over: dict[Path, str] = field(default_factory=dict)

    def name_of(self, path: Path) -> str:
        """Return a file's path from the project's root, with forward slashes."""
        return path.relative_to(self.root).as_posix()


def find_project(path: Path) -> Project:
    """Return the project that is this one file, or all that lies in this folder.

    Links inside it are not followed: their targets are either found anyway, or not its own.
    """
    if not path.is_dir():
        project = Project(path.parent)
        (project.cuda if path.suffix == ".cu" else project.python).append(path)
        return project
    project, inside = Project(path), path.resolve()
    pending = [(path, _inherited_rules(inside))]
    while pending:
        folder, rules = pending.pop()
        try:
            entries = sorted(folder.iterdir())
            rules = rules + _rules_in(folder.resolve())
        except OSError as error:
            project.passed_over[folder] = str(error.strerror).lower()
            continue
        for entry in entries:
            is_folder = os.path.isdir(entry)
            if entry.name in _NEVER_SOURCE or (is_folder and entry.name.startswith(".")):
                continue
            if not is_folder and entry.suffix not in (".py", ".cu"):
                continue
            if entry.is_symlink():
                if not Path(os.path.realpath(entry)).is_relative_to(inside):
                    project.passed_over[entry] = "a link that leads outside"
            elif not is_folder:
                (project.python if entry.suffix == ".py" else project.cuda).append(entry)
            elif reason := _why_not_entered(entry.resolve(), rules):
                project.passed_over[entry] = reason
            else:
                pending.append((entry, rules))
    project.python.sort()
    return project


def _why_not_entered(folder: Path, rules: _Rules) -> str | None:
    if any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS):
        return "a virtual environment"
    for home, spec in reversed(rules):  # The nearest rule that matches decides.
        ignored = spec.check_file(f"{folder.relative_to(home).as_posix()}/").include
        if ignored is not None:
            return "ignored by git" if ignored else None
    return None


def _rules_in(folder: Path) -> _Rules:
    if not (file := folder / ".gitignore").is_file():
        return []
    lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
    try:
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except ValueError:  # Skipping nothing is the safe way to be wrong.
        return []


def _inherited_rules(folder: Path) -> _Rules:
    """Return the ignore rules above a folder in its repository, unless they ignore the folder."""
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(top)]
    rules = [rule for parent in above for rule in _rules_in(parent)]
    return [] if _why_not_entered(folder, rules) else rules


def parse(path: Path) -> tuple[bytes, ast.Module]:
    """Return a Python file's bytes and its syntax tree, or raise `Unreadable`."""
    try:
        if not path.is_file():
            raise Unreadable("it is not a regular file")
        if path.stat().st_size > MOST_BYTES:
            raise Unreadable(f"it is larger than the limit of {MOST_BYTES // 2**20} MiB")
        source = path.read_bytes()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if sys.version_info < (3, 11) and len(source) > _SHALLOW_BYTES:
                # There `ast.parse` crashes on a very deep tree, which the compiler refuses.
                with suppress(SyntaxError):
                    compile(source, path.name, "exec", dont_inherit=True)
            return source, ast.parse(source)
    except OSError as error:
        raise Unreadable(str(error.strerror).lower()) from error
    except SyntaxError as error:
        raise Unreadable(f"it does not parse: {error.msg}", error.lineno or 1) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise Unreadable(f"it does not parse: {error or 'it is nested too deeply'}") from error
