"""`compat migrate`: shows or writes the rewrite of a codebase's imports."""

import difflib
import re
import sys
from argparse import Namespace
from collections.abc import Iterator

from compat._base.user_errors import FileError, as_text
from compat._bench.progress import progress
from compat.cli._project import counted, scan_path
from compat.migration._libraries import (
    Manifest,
    extension_in,
    library_of,
    manifests,
    manifests_named,
)
from compat.migration._rewrite import Rewrite, rewrite
from compat.migration._scan import Finding
from compat.migration._source.files import Project
from compat.migration._source.reading import Unreadable


def run(arguments: Namespace) -> int:
    """Print the diff or write the files, and return 1 if any file could not be rewritten."""
    project, findings = scan_path(arguments.path)
    for each in findings:
        if each.kind == "name_clash":
            raise FileError(project.root / each.file, each.detail)
    named = manifests_named(manifests() if arguments.only is None else arguments.only)
    libraries = {*named, *manifests_named(name for each in named for name in each.companions)}
    notes = list(_notes(project, findings, libraries))
    changed, failed = 0, False
    moving = {each.file for each in findings if each.migrate}
    paths = [path for path in project.python if project.name_of(path) in moving]
    for path in progress(paths, "Rewriting") if arguments.write else paths:
        try:
            if not path.resolve().is_relative_to(project.root.resolve()):
                raise Unreadable("a link leads to it, outside the project")
            result = rewrite(path, libraries)
            if result.after == result.before:
                continue
            if arguments.write:
                result.write()
            else:
                sys.stdout.writelines(_diff(result))
            changed += 1
        except (Unreadable, OSError) as error:
            failed = True
            notes.append(f"{path}: left alone: {getattr(error, 'strerror', None) or error}")
    files = counted(changed, "file")
    summary = f"Rewrote {files}." if arguments.write else f"--write would rewrite {files}."
    print("\n".join(map(as_text, [summary if changed else "Nothing to rewrite.", *notes])))
    return int(failed)


def _diff(result: Rewrite) -> Iterator[str]:
    encoding = result.encoding.removesuffix("-sig")  # A patch needs the byte order mark too.
    old, new = [re.findall(r".*\n|.+", s.decode(encoding)) for s in (result.before, result.after)]
    name = as_text(str(result.path))
    for line in difflib.unified_diff(old, new, name, name):
        text = line.removesuffix("\n").removesuffix("\r")
        ending = line[len(text) :] or "\n\\ No newline at end of file\n"
        yield as_text(text, keep="\t\ufeff") + ending


def _notes(project: Project, findings: list[Finding], libraries: set[Manifest]) -> Iterator[str]:
    """Yield a line for each thing that the rewrite leaves for the user to do."""
    library_names = {library.name for library in libraries}
    indirect, extensions = set(), set()
    for each in findings:
        place = f"{project.root / each.file}:{each.line}"
        moves = library_of(each.name) in libraries
        if each.kind == "skipped":
            yield f"{place}: left alone: {each.detail}"
        elif each.kind == "unserved" and moves:
            yield f"{place}: compat does not offer {each.name}; an import that names it stays"
        elif each.kind == "dependency" and library_names.intersection(each.detail.split()):
            indirect.add(f"{each.name} {each.detail}")
        elif each.kind == "served" and (use := extension_in(each.name)):
            extensions.add(use.extension.name)
        elif each.kind == "served" and each.detail and moves:
            indirect.add(f"{each.name} is named by a string")
    for path, why in sorted(project.passed_over.items()):
        yield f"{path}: not entered: {why}"
    if extensions:
        names = " and ".join(sorted(extensions))
        yield f"compat.install() or `compat run` is still needed, since it supplies {names}."
    if indirect:
        yield "compat.install() is still needed before the first import, or `compat run`, since:"
        yield from [f"  {reason}" for reason in sorted(indirect)]
