"""Turns the names that a file mentions into findings, in the light of the whole project."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate

from compat._base.aliases import is_under
from compat.migration._catalogue import Entry, look_up, look_up_in_extension
from compat.migration._libraries import (
    ExtensionUse,
    extension_called,
    extension_in,
    library_of,
    manifests,
)
from compat.migration._scan._finding import Finding, Kind
from compat.migration._scan._one_file import FileReport, Mention
from compat.migration._scan._packages import CUDA_ONLY
from compat.migration._source.files import Project

_SUPPLIED = "is served by compat run and compat.install()"


def judge_build(build: Finding) -> Finding:
    """Return the finding for a place where the project builds an extension."""
    known = extension_called(build.name)
    if known and known.extension.facade:
        return replace(build, kind="served", detail=_SUPPLIED)
    return replace(build, detail="is built here")


class Judge:
    """Judges the files of one project, which builds the extensions named in `built`."""

    def __init__(self, project: Project, built: Iterable[str]) -> None:
        self._built = sorted(set(built), key=lambda name: (-len(name), name))
        self._own_packages = _top_level_names(project)
        self._own_modules = {path.stem for path in project.python}
        folders = {folder for path in project.cuda for folder in project.name_of(path).split("/")}
        self._own_with_cuda = self._own_packages & folders
        self._libraries_by_dependent: dict[str, list[str]] = {}
        for library in manifests().values():
            for package in library.dependents:
                self._libraries_by_dependent.setdefault(package, []).append(library.name)

    def findings_in(self, report: FileReport) -> Iterator[Finding]:
        """Yield the findings for one file's mentions, with each dependency only once."""
        dependencies = set()
        for mention in report.mentions:
            finding = self._judge(report, mention)
            if finding is None or finding.name in dependencies:
                continue
            if finding.kind == "dependency":
                dependencies.add(finding.name)
            yield finding

    def _judge(self, report: FileReport, mention: Mention) -> Finding | None:
        name = mention.names[0]
        if entries := [look_up(each) for each in mention.names if library_of(each)]:
            entry = next((each for each in entries if each.served), entries[0])
            return _judge_entry(report, mention, entry)
        if mention.moves:  # It imports a library's portable rest, and reaches our part through it.
            return _finding(report, mention, "served", name)
        if use := self._known_extension(report, mention):
            return self._judge_known_extension(report, mention, use)
        if mention.how == "use":
            return None
        cuda_package = _package_holding(name, CUDA_ONLY)
        extension = _extension_meant(name, self._built)
        if extension is None and cuda_package in self._own_with_cuda:
            extension = cuda_package
        if extension:
            return _finding(report, mention, "extension", extension, "is the project's own")
        if cuda_package and cuda_package not in self._own_packages:
            return _finding(report, mention, "cuda_package", cuda_package, "has no NPU kernels")
        dependent = _package_holding(name, self._libraries_by_dependent)
        if dependent and dependent not in self._own_packages:
            detail = f"imports {' and '.join(self._libraries_by_dependent[dependent])} itself"
            place = report.file, mention.line
            return Finding(*place, "dependency", dependent, detail, mention.source)
        return None

    def _known_extension(self, report: FileReport, mention: Mention) -> ExtensionUse | None:
        """Return the extension of a manifest that is meant, unless the project has it in Python."""
        for name in mention.names:
            use = extension_in(name, report.package)
            if use and use.extension.name.rpartition(".")[2] not in self._own_modules:
                return use
        return None

    def _judge_known_extension(
        self, report: FileReport, mention: Mention, use: ExtensionUse
    ) -> Finding | None:
        if use.inside and use.extension.facade:
            return _judge_entry(report, mention, look_up_in_extension(use))
        if mention.how == "use":
            return None
        name = _extension_meant(mention.names[0], self._built) or use.extension.name
        if use.extension.facade:
            return _finding(report, mention, "served", name, _SUPPLIED)
        return _finding(report, mention, "extension", name, "is the project's own")


def _judge_entry(report: FileReport, mention: Mention, entry: Entry) -> Finding | None:
    if entry.is_module and mention.how == "use":
        return None
    if not entry.served:
        return _finding(report, mention, "unserved", entry.name, "is not offered by compat")
    finding = _finding(report, mention, "served", entry.name)
    finding.ops = entry.ops
    if mention.how == "string":
        finding.detail = "is named by a string, so it needs compat.install()"
    return finding


def _finding(
    report: FileReport, mention: Mention, kind: Kind, name: str, detail: str = ""
) -> Finding:
    place = report.file, mention.line
    return Finding(*place, kind, name, detail, mention.source, mention.optional, mention.moves)


def _top_level_names(project: Project) -> set[str]:
    """Return the names of the project's top-level packages, and of the modules at its root."""
    packages = {path.parent for path in project.python if path.name == "__init__.py"}
    tops = {folder.resolve().name for folder in packages if folder.parent not in packages}
    return tops | {path.stem for path in project.python if path.parent == project.root}


def _package_holding(name: str, packages: Container[str]) -> str | None:
    """Return the one of `packages` that is this dotted name or holds it."""
    prefixes = accumulate(name.split("."), "{}.{}".format)
    return next((prefix for prefix in prefixes if prefix in packages), None)


def _extension_meant(name: str, extensions: list[str]) -> str | None:
    """Return the first extension that an import names, in full, relatively or by its package."""
    parts = name.strip(".").split(".")
    for extension in extensions:
        package, _, last = extension.rpartition(".")
        is_private = last.startswith("_")  # Many packages have a `_C`.
        if is_private and package and "." not in package and parts[0] == package:
            return extension
        if last in parts and (not is_private or name.startswith(".") or is_under(extension, name)):
            return extension
    return None
