"""Recognises a project's Python files of `numba.cuda` kernels, for `install` and `scan` alike."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from compat.migration._catalogue._facades import offered_names
from compat.migration._libraries import KernelFile, Manifest, manifests
from compat.migration._source.top_level import content_of

# Both start a line. A kernel under an `if` or a `try` shows that the project has another path.
_KERNEL = re.compile(rb"^@(numba\.)?cuda\.jit\b", re.MULTILINE)
_DEFINITION = re.compile(rb"^(?:def|class) +(\w+)|^(\w+) *=", re.MULTILINE)


class FoundKernelFile(NamedTuple):
    """A project's copy of a known kernel file.

    Attributes:
        library: The manifest that knows it.
        known: Its entry there.
        served: The functions that compat has for it.
        others: The other names that it defines.
    """

    library: Manifest
    known: KernelFile
    served: frozenset[str]
    others: frozenset[str]


def may_be_a_kernel_file(module: str) -> bool:
    """Return whether a module has the last name of a known kernel file."""
    return module.rpartition(".")[2] in _by_last_part()


def kernel_file_at(path: Path) -> FoundKernelFile | None:
    """Return the kernel file that lies at a path, unless that is a port or something unrelated."""
    if path.suffix != ".py" or not may_be_a_kernel_file(path.stem):
        return None
    # A checkout's folder may have hyphens where a package's has underscores.
    dotted = ".".join(path.absolute().with_suffix("").parts).replace("-", "_")
    content = content_of(path)
    defined = {(function or value).decode() for function, value in _DEFINITION.findall(content)}
    for library, known in _by_last_part()[path.stem]:
        served = frozenset(offered_names(known.facade))
        if dotted.endswith(f".{known.name}") and served <= defined and _KERNEL.search(content):
            return FoundKernelFile(library, known, served, frozenset(defined - served))
    return None


@cache
def _by_last_part() -> dict[str, list[tuple[Manifest, KernelFile]]]:
    table: dict[str, list[tuple[Manifest, KernelFile]]] = {}
    for library in manifests().values():
        for known in library.kernel_files:
            table.setdefault(known.name.rpartition(".")[2], []).append((library, known))
    return table
