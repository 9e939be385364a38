"""Finds what in a codebase ties it to one device or library, without importing it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from compat.migration._libraries import manifests
from compat.migration._scan._finding import Finding
from compat.migration._scan._judge import Judge, judge_build
from compat.migration._scan._one_file import read_file
from compat.migration._source import clash
from compat.migration._source.files import Project

__all__ = ["Finding", "scan"]


def scan(project: Project, paths: Iterable[Path]) -> list[Finding]:
    """Return a project's findings, sorted by file and line.

    `paths` are the project's Python files, perhaps behind a progress bar.
    """
    reports = [read_file(path, project.name_of(path)) for path in paths]
    builds = [each for report in reports for each in report.builds]
    judge = Judge(project, [each.name for each in builds])
    findings = [each for report in reports for each in report.findings]
    findings += [each for report in reports for each in judge.findings_in(report)]
    findings += map(judge_build, builds)
    findings += _cuda_sources(project)
    for path in clash.clashes(project.root, project.python):
        findings.append(Finding(project.name_of(path), 1, "name_clash", "compat", clash.ADVICE))
    distinct = {(each.file, each.line, each.kind, each.name): each for each in findings}
    return [distinct[key] for key in sorted(distinct)]


def _cuda_sources(project: Project) -> Iterator[Finding]:
    """Yield a finding for each `.cu` file, but for those of the extensions that compat serves."""
    extensions = [each for library in manifests().values() for each in library.extensions]
    served_folders = {each.source_folder for each in extensions if each.facade}
    for path in project.cuda:
        if served_folders.isdisjoint(path.parts):
            yield Finding(project.name_of(path), 1, "extension", path.name, "is CUDA source")
