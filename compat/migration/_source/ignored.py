"""Decides which folders hold no source of the project's own."""

import os
from pathlib import Path

from pathspec import GitIgnoreSpec

from compat.migration._source.installed import FOLDERS_OF_INSTALLERS

Rules = list[tuple[Path, GitIgnoreSpec]]

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_OF_TOOLS = frozenset(
    """
    .eggs .git .hg .ipynb_checkpoints .mypy_cache .nox .pytest_cache .ruff_cache .svn .tox
    __MACOSX __pycache__ node_modules
    """.split()  # noqa: SIM905
)


def is_never_source(folder: Path) -> bool:
    """Return whether a folder is a tool's, or is hidden and has no code, so none would miss it."""
    if folder.name in _OF_TOOLS:
        return True
    if not folder.name.startswith("."):
        return False
    names = (name for _, _, names in os.walk(folder) for name in names)
    return not any(name.endswith((".py", ".ipynb", ".cu")) for name in names)


def why_not_entered(folder: Path, rules: Rules) -> str | None:
    """Return why a folder that may hold source is not the project's own, or `None` if it is."""
    if any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS):
        return "a virtual environment"
    if folder.name in FOLDERS_OF_INSTALLERS:
        return "installed packages"
    if folder.name.startswith("."):
        return "a hidden folder"
    return "ignored by git" if _is_ignored(folder, rules) else None


def rules_in(folder: Path) -> Rules:
    """Return the rules of a folder's own `.gitignore`."""
    if not os.path.isfile(file := folder / ".gitignore"):
        return []
    try:
        lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except (OSError, ValueError):  # Skipping nothing is the safe way to be wrong.
        return []


def inherited_rules(folder: Path) -> Rules:
    """Return the ignore rules above a folder in its repository, unless they ignore the folder."""
    tops = [each for each in (folder, *folder.parents) if os.path.exists(each / ".git")]
    above = [each for each in reversed(folder.parents) if tops and each.is_relative_to(tops[0])]
    rules = [rule for parent in above for rule in rules_in(parent)]
    return [] if _is_ignored(folder, rules) else rules


def _is_ignored(folder: Path, rules: Rules) -> bool:
    for home, spec in reversed(rules):  # The nearest rule that matches decides.
        ignored = spec.check_file(f"{folder.relative_to(home).as_posix()}/").include
        if ignored is not None:
            return ignored
    return False
