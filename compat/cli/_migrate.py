import difflib
import re
import sys
from argparse import Namespace
from collections.abc import Iterator

from compat._base.user_errors import FileError, as_text
from compat._bench.progress import progress
from compat.cli._project import counted, scanned
from compat.migration._install._extensions import SERVED
from compat.migration._libraries import REPLACED, library_of
from compat.migration._rewrite import Rewrite, rewrite
from compat.migration._scan import Finding
from compat.migration._source.files import Project, Unreadable


def run(arguments: Namespace) -> int:
    project, findings = scanned(arguments.path)
    for each in findings:
        if each.kind == "name_clash":
            raise FileError(project.root / each.file, each.detail)
    libraries = set(REPLACED if arguments.only is None else arguments.only)
    if "spconv" in libraries:  # Its voxel generators take cumm's tensors.
        libraries.add("cumm")
    changed, failed, notes = 0, False, [*_notes(project, findings, libraries)]
    moving = {each.file for each in findings if each.migrate}
    paths = [path for path in project.python if project.name_of(path) in moving]
    for path in progress(paths, "Rewriting") if arguments.write else paths:
        try:
            result = rewrite(path, libraries)
            if result.after != result.before:
                result.write() if arguments.write else sys.stdout.writelines(_diff(result))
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


def _notes(project: Project, findings: list[Finding], libraries: set[str]) -> Iterator[str]:
    indirect, extensions = set(), set()
    for each in findings:
        place, moves = f"{project.root / each.file}:{each.line}", library_of(each.name) in libraries
        if each.kind == "skipped":
            yield f"{place}: left alone: {each.detail}"
        elif each.kind == "unserved" and moves:
            yield f"{place}: compat does not offer {each.name}; an import that names it stays"
        elif each.kind == "dependency" and libraries & {*each.detail.split()}:
            indirect.add(f"{each.name} {each.detail}")
        elif each.kind == "served" and each.name.endswith(SERVED):
            extensions.add(each.name.rpartition(".")[2])
        elif each.kind == "served" and each.detail and moves:
            indirect.add(f"{each.name} is named by a string")
    for path, why in sorted(project.passed_over.items()):
        yield f"{path}: not entered: {why}"
    if extensions:
        yield f"`compat run` is still needed, since it supplies {' and '.join(sorted(extensions))}."
    if indirect:
        yield "compat.install() is still needed before the first import, or `compat run`, since:"
        yield from [f"  {reason}" for reason in sorted(indirect)]
