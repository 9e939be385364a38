"""Finds the packages that a project asks pip or conda for, and judges them."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from compat.migration._libraries import owner_of_package
from compat.migration._scan._finding import Finding
from compat.migration._scan._judge import Judge
from compat.migration._scan._packages import package_of
from compat.migration._scan._place import Place, place_in
from compat.migration._source.files import Project
from compat.migration._source.reading import Unreadable, read_bytes
from compat.migration._source.requirements import read_requirements
from compat.migration._source.source import Source

_LONGEST_REQUIREMENT = 500  # A far longer one can overflow the parser or `int`.
REQUIRED = "is required here, and is built for CUDA"
_INSTALLS = re.compile(r"\b(?:pip3?|mim|conda|mamba)\s+install\s+(.*?)(?:$|&&|;\s|\s#|`)")
_TAKES_A_VALUE = ("-c", "-f", "-i", "-n", "-r", "--extra-index-url", "--find-links", "--index-url")
_BY_CHOICE = re.compile(r"(?i)optional|extra|\b(dev|docs?|tests?|readthedocs)\b")
_GUIDES = ("README*", "*[Ii]nstall*", "INSTALL*", "Dockerfile*")


class Request(NamedTuple):
    """A line that asks for a package, in these `versions`."""

    place: Place
    package: str
    versions: SpecifierSet


def requests_in_files(project: Project) -> Iterator[Request | Finding]:
    """Yield what the requirements files ask for, and a finding for each that cannot be read."""
    for path in project.requirements:
        file = project.name_of(path)
        try:
            for line, text in read_requirements(path):
                yield from _parsed(text, Place(file, line, source=text))
        except Unreadable as error:
            yield Place(file, error.line).finding("skipped", path.name, str(error))


def requests_in_cells(source: Source, file: str) -> Iterator[Request]:
    """Yield what a notebook's `pip install` commands ask for."""
    for line, command in source.commands:
        yield from _installed_by(command, place_in(source, file, line)._replace(source=command))


def requests_in_guides(project: Project) -> Iterator[Request]:
    """Yield what the commands in a project's README, install guide and Dockerfile ask for."""
    folders = [project.root / each for each in ("", "docs", "docker")]
    paths: set[Path] = {p for folder in folders for name in _GUIDES for p in folder.glob(name)}
    for path in sorted(paths):
        with suppress(Unreadable):  # A guide is only a hint.
            for line, text in enumerate(read_bytes(path).decode(errors="replace").split("\n"), 1):
                if not text.lstrip().startswith("#"):
                    place = Place(project.name_of(path), line, source=text.strip())
                    yield from _installed_by(text.strip(), place)


def judge_requests(
    requests: Iterable[Request], judge: Judge, imports: list[Finding]
) -> Iterator[Finding]:
    """Yield a finding for each request of a CUDA-only package, or of one that compat replaces.

    A package that the code imports, always with a way round it, is no blocker.
    """
    avoidable = {each.cause for each in imports} - {each.cause for each in imports if each.blocker}
    for place, package, _ in requests:
        library, verdict = owner_of_package(package), judge.judge([package], "")
        if library and library not in judge.replaced:
            continue
        if library and library.rest_is_portable:
            detail = "is needed only in its pure-Python form, since compat has its ops"
            yield place.finding("requirement", package, detail)
        elif library:
            yield place.finding("requirement", package, "is not needed, since compat replaces it")
        elif verdict and verdict.state == "absent":
            optional = verdict.cause in avoidable or bool(_BY_CHOICE.search(place.file))
            yield place.finding(
                verdict.kind, verdict.name, REQUIRED, cause=verdict.cause, optional=optional
            )


def _installed_by(command: str, place: Place) -> Iterator[Request]:
    for arguments in _INSTALLS.findall(command):
        with suppress(ValueError):  # An open quote.
            words = shlex.split(arguments)
            for before, word in zip(["", *words], words, strict=False):
                if before not in _TAKES_A_VALUE:
                    yield from _parsed(word, place)


def _parsed(text: str, place: Place) -> Iterator[Request]:
    """Yield the request in a requirement, a URL or a path. An option has none."""
    text = re.sub(r"^(-e|--editable)[\s=]+", "", text)
    text = re.split(r"\s--?[a-z]", text)[0][:_LONGEST_REQUIREMENT]
    text = re.sub(r"^([\w.-]+)=([\d.]*\d).*", r"\1==\2.*", text)  # conda's `name=1.2=build`.
    try:
        requirement = Requirement(text)
        yield Request(place, package_of(requirement.name), requirement.specifier)
    except InvalidRequirement:
        if not text.startswith("-") and (name := _name_in_location(text)):
            yield Request(place, package_of(name), SpecifierSet())


def _name_in_location(location: str) -> str:
    """Return the distribution that a URL's `#egg=`, or else its last part, names."""
    if egg := re.search(r"[#&]egg=([\w.-]+)", location):
        return egg[1]
    last = re.sub(r"(\.git)?(@[^:]*)?$", "", location.partition("#")[0].rstrip("/"), count=1)
    return re.split(r"-\d|[^\w.-]", last.rpartition("/")[2])[0]
