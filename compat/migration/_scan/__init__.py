"""Finds what in a codebase ties it to one device or library, without importing it."""

from collections.abc import Container, Iterable, Iterator
from itertools import accumulate
from pathlib import Path

from compat.migration._catalogue import look_up
from compat.migration._install._extensions import SERVED
from compat.migration._libraries import is_under, library_of
from compat.migration._scan._finding import Finding, Kind
from compat.migration._scan._one_file import FileReport, Mention, read
from compat.migration._scan._packages import CUDA_ONLY, DEPENDENCIES
from compat.migration._source import clash, files

__all__ = ["Finding", "scan"]


def scan(project: files.Project, paths: Iterable[Path]) -> list[Finding]:
    """`paths` are the project's Python files, perhaps behind a progress bar."""
    reports = [read(path, project.name_of(path)) for path in paths]
    own = _own_modules(project)
    extensions = [each for report in reports for each in report.extensions]
    findings = [each for report in reports for each in report.findings]
    built = sorted(
        {*SERVED, *[each.name for each in extensions]}, key=lambda name: (-len(name), name)
    )
    with_cuda = {folder for path in project.cuda for folder in project.name_of(path).split("/")}
    for report in reports:
        findings += _judge(report, own, own & with_cuda, built)
    for each in extensions:
        findings.append(_extension(each.file, each.line, each.name, each.source, "is built here"))
    for path in project.cuda:
        file, folders = project.name_of(path), path.parts
        if not any(name.removesuffix("_cuda") in folders for name in SERVED):
            findings.append(Finding(file, 1, "extension", path.name, "is CUDA source"))
    for path in clash.clashes(project.root, project.python):
        findings.append(Finding(project.name_of(path), 1, "name_clash", "compat", clash.ADVICE))
    distinct = {(each.file, each.line, each.kind, each.name): each for each in findings}
    return [distinct[key] for key in sorted(distinct)]


def _own_modules(project: files.Project) -> set[str]:
    """The names of the project's top-level packages, and of the modules at its root."""
    packages = {path.parent for path in project.python if path.name == "__init__.py"}
    tops = {folder.resolve().name for folder in packages if folder.parent not in packages}
    return tops | {path.stem for path in project.python if path.parent == project.root}


def _among(packages: Container[str], name: str) -> str | None:
    """The one that holds this dotted name."""
    return next((p for p in accumulate(name.split("."), "{}.{}".format) if p in packages), None)


def _judge(
    report: FileReport, own: set[str], with_cuda: set[str], extensions: list[str]
) -> Iterator[Finding]:
    """`with_cuda` are those of the `own` packages that hold CUDA source."""
    once: set[str] = set()
    for mention in report.mentions:
        name, place = mention.names[0], (report.file, mention.line)
        package = _among(CUDA_ONLY, name)
        if any(map(library_of, mention.names)):
            yield from _library_use(report.file, mention)
        elif mention.moves:  # `import mmcv`, in a file that reaches the ops through it.
            yield Finding(*place, "served", name, source=mention.source, migrate=True)
        elif extension := _extension_meant(name, extensions) or (package in with_cuda and package):
            found = _extension(*place, extension, mention.source, "is the project's own")
            found.optional = mention.optional
            yield found
        elif package and package not in own:
            detail = "has no NPU kernels"
            yield Finding(*place, "cuda_package", package, detail, mention.source, mention.optional)
        elif (package := _among(DEPENDENCIES, name)) and not (package in own or package in once):
            once.add(package)
            detail = f"imports {DEPENDENCIES[package]} itself"
            yield Finding(*place, "dependency", package, detail, mention.source)


def _library_use(file: str, mention: Mention) -> Iterator[Finding]:
    entries = [look_up(name) for name in mention.names if library_of(name)]
    entry = next((each for each in entries if each.served), entries[0])
    if entry.is_module and mention.how == "use":
        return
    kind: Kind = "served" if entry.served else "unserved"
    found = Finding(file, mention.line, kind, entry.name, source=mention.source)
    found.optional = mention.optional
    found.migrate = mention.moves
    found.ops = entry.ops
    if not entry.served:
        found.detail = "is not offered by compat"
    elif mention.how == "string":
        found.detail = "is named by a string, so it needs compat.install()"
    yield found


def _extension_meant(name: str, extensions: list[str]) -> str | None:
    """The first that this import names, whole or relative, or whose package it names."""
    parts = name.strip(".").split(".")
    for extension in extensions:
        package, _, last = extension.rpartition(".")
        private = last.startswith("_")  # Many packages have a `_C`.
        if private and package and "." not in package and parts[0] == package:
            return extension
        if last in parts and (not private or name.startswith(".") or is_under(extension, name)):
            return extension
    return None


def _extension(file: str, line: int, name: str, source: str, detail: str) -> Finding:
    if name.rpartition(".")[2] in SERVED:
        return Finding(file, line, "served", name, "is served by compat run", source)
    return Finding(file, line, "extension", name, detail, source)
