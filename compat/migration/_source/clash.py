"""Finds a project's own top-level module named `compat`, which would clash with this package."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from compat.migration._source.top_level import Layout, content_of, is_namespace_package, module_in

ADVICE = (
    "the project's own module `compat` has this package's name, and Python can load only one of "
    "them. Rename it and its imports, or move it into one of the project's packages"
)
_HOME = Path(__file__).parents[2]
_TAKEN_FROM_COMPAT = re.compile(rb"^\s*from\s+compat(?:\.|\s+import[\s(]+)(\w+|\*)", re.MULTILINE)
_IMPORT_OF_COMPAT = re.compile(rb"^\s*import\s+compat\b", re.MULTILINE)
_ATTRIBUTE_OF_COMPAT = re.compile(rb"(?<![\w.])compat\.(\w+)")


def modules_named_compat(*folders: Path) -> Iterator[Path]:
    """Yield each module or package named `compat` directly in these folders, other than ours."""
    for folder in folders:
        if file := module_in(folder, "compat"):
            if not _is_ours(file):
                yield file
        elif is_namespace_package(folder / "compat"):
            yield folder / "compat"


def clashes(root: Path, files: Sequence[Path]) -> list[Path]:
    """Return each of a project's modules that Python could import in this package's place.

    A namespace package counts too, since this package would be imported in its place.
    """
    layout = Layout(root, files)
    found = {*layout.modules_named("compat")}
    for folder in layout.namespaces_named("compat"):
        if folder.parent == root or layout.imports_from(folder):
            found.add(folder)
    for folder in layout.folders_with("compat"):
        if any(map(_imports_another_compat, layout.files_in(folder))):
            found.update(modules_named_compat(folder))
    return sorted(path for path in found if not _is_ours(path))


def _is_ours(file: Path) -> bool:
    return os.path.realpath(file) == os.path.realpath(_HOME / "__init__.py")


def _imports_another_compat(file: Path) -> bool:
    """Return whether a file takes a name that this package lacks from a top-level `compat`."""
    content = content_of(file)
    names = _TAKEN_FROM_COMPAT.findall(content)
    if _IMPORT_OF_COMPAT.search(content):
        names += _ATTRIBUTE_OF_COMPAT.findall(content)
    strangers = {name.decode() for name in names} - _our_names()
    return any(module_in(_HOME, name) is None for name in strangers)


@cache
def _our_names() -> set[str]:
    """Return `__version__` and the names in this package's `__all__`, from its source."""
    for node in ast.parse(content_of(_HOME / "__init__.py")).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return {"__version__", *ast.literal_eval(node.value)}
    return set()
