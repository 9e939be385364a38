"""Finds what in a codebase ties it to one device or library, without importing it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from compat.migration._libraries import Manifest, default_libraries
from compat.migration._scan._builds import find_builds
from compat.migration._scan._causes import Cause, rank_causes
from compat.migration._scan._finding import Finding
from compat.migration._scan._flow import Flow
from compat.migration._scan._judge import Judge
from compat.migration._scan._modules import Modules
from compat.migration._scan._one_file import findings_in
from compat.migration._scan._releases import is_a_free_key, judge_releases
from compat.migration._scan._requirements import (
    Request,
    judge_requests,
    requests_in_cells,
    requests_in_files,
    requests_in_guides,
)
from compat.migration._scan._settle import judge_builds, judge_kernel_files, settle
from compat.migration._scan._start import find_start, to_mend_first, unbuilt_names
from compat.migration._source import clash
from compat.migration._source.files import Project
from compat.migration._source.forks import Fork, find_forks, find_library_sources
from compat.migration._source.names import Names
from compat.migration._source.source import Source

__all__ = ["Cause", "Finding", "Scan", "scan"]

_NO_BUILD = "need not be built, since compat replaces it"


class Scan(NamedTuple):
    """What a scan found.

    Attributes:
        project: The files.
        findings: The findings, by file and line.
        causes: Those about what compat does not serve, grouped and ranked.
        script: The project's likeliest program, if it has one.
        command: The `compat run` line that starts it.
        to_mend_first: The causes that stop even that line.
    """

    project: Project
    findings: list[Finding]
    causes: list[Cause]
    script: str | None
    command: str
    to_mend_first: list[str]


def scan(project: Project, paths: Iterable[Path], named: Collection[Manifest] = ()) -> Scan:
    """Scan a project.

    Args:
        project: The project.
        paths: Its Python files and notebooks, perhaps behind a progress bar.
        named: The libraries that compat replaces even if the project has its own copies.
    """
    forks = [fork for fork in find_forks(project) if fork.library not in named]
    replaced = {*default_libraries(), *named} - {fork.library for fork in forks}
    sources = [each for each in find_library_sources(project) if each.library in replaced]
    whole, project = project, _without(project, sources)
    modules, builds = Modules(project), find_builds(project)
    judge = Judge(project, modules, builds, replaced)
    asked = list(requests_in_files(project))
    findings = [each for each in asked if isinstance(each, Finding)]
    requests = [each for each in asked if isinstance(each, Request)]

    def inspect(source: Source, names: Names, file: str) -> None:
        findings.extend(findings_in(source, names, file, judge))
        requests.extend(requests_in_cells(source, file))

    flow = Flow(project, modules, judge, inspect)
    for path in paths:
        if not any(source.holds(path) for source in sources):
            flow.follow(project.name_of(path))
    start = find_start(modules, flow.modules)
    settled = list(settle(flow.world, start.loaded))
    imports = [each for _, each in settled if each.kind != "release"]
    signs = [each for _, each in settled if each.kind == "release" and each.blocker]
    pins = [*requests, *requests_in_guides(project)]
    findings += flow.unread + imports
    findings += judge_builds(project, builds, judge, imports)
    findings += judge_kernel_files(judge)
    findings += judge_requests(requests, judge, imports)
    findings += judge_releases(signs, pins, modules.top_level_names())
    findings += _taken_names(project, forks)
    findings += [
        Finding(project.name_of(path / "setup.py"), 1, "requirement", library.name, _NO_BUILD)
        for library, path in sources
    ]
    findings = _distinct([each for each in findings if not is_a_free_key(each, pins)])
    causes = rank_causes(findings)
    lasting = to_mend_first(settled, causes)
    causes.sort(key=lambda cause: cause.name not in lasting)
    command = start.command(project.root, unbuilt_names(settled, causes))
    return Scan(whole, findings, causes, start.script, command, lasting)


def _without(project: Project, copies: list[Fork]) -> Project:
    """Return a project without the Python and CUDA files that lie in these folders."""

    def rest(paths: list[Path]) -> list[Path]:
        return [path for path in paths if not any(copy.holds(path) for copy in copies)]

    return replace(project, python=rest(project.python), cuda=rest(project.cuda))


def _taken_names(project: Project, forks: list[Fork]) -> Iterator[Finding]:
    """Yield a finding for each of the project's modules that has our name, or a library's."""
    for path in clash.clashes(project.root, project.sources):
        yield Finding(project.name_of(path), 1, "name_clash", "compat", clash.ADVICE)
    for fork in forks:
        yield Finding(project.name_of(fork.path), 1, "fork", fork.library.name, fork.advice)


def _distinct(findings: list[Finding]) -> list[Finding]:
    """Return one finding for each name on a line, and for each dependency in a file, in order."""
    kept: dict[object, Finding] = {}
    for each in sorted(findings, key=_order):
        line = None if each.kind == "dependency" else (each.cell, each.line)
        first = kept.setdefault((each.file, line, each.kind, each.name), each)
        if first is not each:
            first.uses = first.uses + each.uses
            first.migrate |= each.migrate
    return list(kept.values())


def _order(finding: Finding) -> tuple[str, int, int, str, str, bool]:
    place = finding.file, finding.cell or 0, finding.line
    return *place, finding.kind, finding.name, finding.optional
