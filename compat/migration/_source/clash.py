"""Finds a project's own top-level module named `compat`, which would hide this package."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import compat

ADVICE = (
    "the project's own module `compat` has this package's name, and Python can load only one of "
    "them. Rename it and its imports, or move it into one of the project's packages"
)


def modules_named_compat(*folders: Path) -> Iterator[Path]:
    """Yield the file of each module named `compat` directly in these folders, other than ours."""
    ours = Path(compat.__file__).resolve()
    for folder in folders:
        for file in (folder / "compat.py", folder / "compat" / "__init__.py"):
            if os.path.isfile(file) and file.resolve() != ours:
                yield file


def clashes(root: Path, files: Sequence[Path]) -> Iterator[Path]:
    """Yield each of a project's files that Python could import in this package's place.

    Any folder outside a package may be where Python starts to look.
    """
    named = [path for path in files if "compat" in (path.stem, path.parent.name)]
    homes = {path.parent if path.stem == "compat" else path.parent.parent for path in named}
    for home in sorted(homes | {root}):
        chain = [folder for folder in (home, *home.parents) if folder.is_relative_to(root)]
        if chain and not any(os.path.exists(folder / "__init__.py") for folder in chain):
            yield from modules_named_compat(home)
