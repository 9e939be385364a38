"""Finds a project that is written for a release which compat does not serve."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from compat._base.aliases import is_under
from compat.migration._libraries import OldRelease, manifests
from compat.migration._scan._finding import Finding
from compat.migration._scan._judge import Verdict
from compat.migration._scan._requirements import Request


@cache
def old_releases() -> dict[str, OldRelease]:
    """Return the manifests' old releases, by the cause that their findings have."""
    releases = [each for library in manifests().values() for each in library.old_releases]
    return {f"{each.package} before {each.served_from}": each for each in releases}


def sign_of_a_release(dotted: str) -> Verdict | None:
    """Return the verdict on an import of a module that only old releases have."""
    for cause, release in old_releases().items():
        for sign in release.signs:
            if is_under(sign, dotted):
                return Verdict("release", sign, cause=cause)
    return None


def judge_releases(
    signs: list[Finding], requests: Iterable[Request], own: Container[str]
) -> Iterator[Finding]:
    """Yield the pins of old releases, or else the imports that suggest one. `own` are exempt."""
    pins = [each for each in requests if each.versions]
    for cause, release in old_releases().items():
        if release.package in own:
            continue
        pinned = [each for each in pins if each.package == release.package]
        for place, package, versions in pinned:
            if not _admits(versions, Version(release.served_from)):
                yield place.finding("release", f"{package}{versions}", "is pinned", cause=cause)
        shown = [each for each in signs if each.cause == cause and not pinned]
        if shown:
            detail = f"is only in old releases, which compat serves from {release.served_from} on"
            yield replace(shown[0], kind="requirement", detail=detail, cause="")


def is_a_free_key(finding: Finding, requests: Iterable[Request]) -> bool:
    """Return whether a key that seems taken came only after the release that a pin insists on."""
    return finding.kind == "taken_key" and any(
        key.since and not _admits(request.versions, Version(key.since))
        for request in requests
        for library in manifests().values()
        if request.package in library.packages
        for key in library.registry_keys
        if key.key == finding.name
    )


def _admits(versions: SpecifierSet, first: Version) -> bool:
    """Return whether some release from `first` on meets a pin. Its own bounds show where to try."""
    bounds = [
        Version(each.version.removesuffix(".*")) for each in versions if each.operator != "==="
    ]
    just_above = [Version(f"{each.base_version}.0.0.1") for each in bounds]
    tried = [each for each in (first, *bounds, *just_above) if each >= first]
    return any(versions.contains(each, prereleases=True) for each in tried)
