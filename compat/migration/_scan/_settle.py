"""Turns the mentions that following a project wrote down into findings."""

from collections.abc import Container, Iterator

from compat.migration._libraries import extension_called, manifests
from compat.migration._scan._builds import Build, build_of_source
from compat.migration._scan._causes import UNCLAIMED_SOURCES
from compat.migration._scan._finding import Finding, Use
from compat.migration._scan._flow.frame import World
from compat.migration._scan._flow.records import Mention, Site, avoided_scopes
from compat.migration._scan._judge import SUPPLIED, Judge
from compat.migration._scan._place import Place
from compat.migration._source.files import Project


def settle(world: World, loaded: Container[str]) -> Iterator[tuple[Mention, Finding]]:
    """Yield each mention with its finding. `loaded` are the files that load with the program."""
    avoided = avoided_scopes(world.scopes)

    def is_optional(site: Site) -> bool:
        return site.guarded or site.scope in avoided

    for mention in world.mentions:
        verdict, site = mention.verdict, mention.site
        finding = verdict.finding_at(site.place)
        finding.migrate = mention.moves
        finding.uses = [
            Use(_inside(name, mention), *at.place, is_optional(at)) for name, at in mention.uses
        ]
        # Where each use is a finding of its own, only an `assert` or a `raise` counts here.
        needs = [u for u in finding.uses if not (u.optional or (verdict.at_each_use and u.name))]
        finding.optional = is_optional(site) and not needs
        stops = [site, *[at for _, at in mention.uses]] if verdict.state == "absent" else []
        finding.loads_at_start = site.on_import and site.place.file in loaded
        finding.stops_the_start = any(
            at.on_import and at.place.file in loaded and not is_optional(at) for at in stops
        )
        if needs and is_optional(site):
            first = needs[0]
            verb = "uses it with no other path" if first.name else "insists on it"
            where = f"line {first.line}" if first.file == finding.file else first.place
            finding.detail += f"; the import is guarded, but {where} {verb}"
        yield mention, finding


def judge_builds(
    project: Project, builds: list[Build], judge: Judge, imports: list[Finding]
) -> Iterator[Finding]:
    """Yield a finding for each CUDA build and source. One whose imports are optional is so too."""
    avoidable = {each.cause for each in imports} - {each.cause for each in imports if each.blocker}

    def finding(place: Place, name: str, detail: str, build: Build | None) -> Finding:
        cause = judge.cause_of(build) if build else UNCLAIMED_SOURCES
        return place.finding("extension", name, detail, cause=cause, optional=cause in avoidable)

    for build in builds:
        if _is_served(build, judge):
            yield build.place.finding("served", build.name, SUPPLIED)
        elif build.is_cuda:
            yield finding(build.place, build.name, "is built here", build)
    extensions = [each for library in manifests().values() for each in library.extensions]
    served_folders = {each.source_folder for each in extensions if each.facade}
    for path in project.cuda:
        file = project.name_of(path)
        owner = build_of_source(file, builds)
        if served_folders.isdisjoint(path.parts) and not (owner and _is_served(owner, judge)):
            yield finding(Place(file, 1), path.name, "is CUDA source", owner)


def judge_kernel_files(judge: Judge) -> Iterator[Finding]:
    """Yield a finding for each of the project's kernel files whose place ours takes."""
    detail = f"{SUPPLIED}, where its numba.cuda kernels have no GPU"
    for file, found in judge.kernel_files.items():
        yield Place(file, 1).finding("served", found.known.name, detail)


def _is_served(build: Build, judge: Judge) -> bool:
    known = extension_called(build.name)
    return bool(known and judge.as_served(build.name, known.extension).facade)


def _inside(dotted: str, mention: Mention) -> str:
    """Return the part of a name that follows its package or extension."""
    parts = dotted.strip(".").split(".")
    if (last := mention.verdict.cause.rpartition(".")[2]) in parts[:-1]:
        return ".".join(parts[parts.index(last) + 1 :])
    return ".".join(parts)
