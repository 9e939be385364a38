"""Groups the findings that have one remedy, and ranks the groups."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from compat.migration._libraries import extension_called
from compat.migration._scan._finding import BLOCKING, Finding, Kind, Use
from compat.migration._scan._packages import NEXT_STEPS
from compat.migration._scan._releases import old_releases
from compat.migration._scan._requirements import REQUIRED
from compat.migration._source.dialects import advice_on_dialects

UNCLAIMED_SOURCES = "CUDA sources"
# What each kind of cause is, and the next step where nothing more particular is known.
_WORDING: dict[Kind, tuple[str, str]] = {
    "name_clash": (
        "a module of the project that hides this package",
        "Rename it and its imports, or move it into one of the project's packages.",
    ),
    "release": ("", ""),
    "kernel": ("the project's own GPU kernels", ""),
    "extension": (
        "the project's own CUDA extension",
        "Port the functions that your model calls to torch, as a Python module of the same name.",
    ),
    "cuda_package": (
        "a CUDA-only package",
        "Turn off the option that needs it, or replace these calls with torch's.",
    ),
    "device_check": (
        "checks that refuse every device but a GPU",
        "Remove them or allow other devices, since `compat run` does not change the type.",
    ),
    "taken_key": (
        "a registry in which compat's layers already hold the project's keys",
        "Register with `force=True` to keep the project's layers, or not at all to take compat's.",
    ),
    "unserved": (
        "names that compat does not offer",
        "Turn off the options that use them, or take the nearest name in compat's support table.",
    ),
}
_ONLY_REQUIRED = "No file imports it, so take it out of the requirements and see what misses it."


@dataclass
class Cause:
    """The findings about one library, package or extension."""

    name: str
    findings: list[Finding]

    @property
    def blockers(self) -> list[Finding]:
        """The findings that have no way round them, from the most telling."""
        blockers = [each for each in self.findings if each.blocker]
        return sorted(blockers, key=lambda f: (not f.stops_the_start, -len(f.uses)))

    @property
    def kind(self) -> Kind:
        """The gravest kind among its findings."""
        kinds = {each.kind for each in self.blockers or self.findings}
        return next(kind for kind in _WORDING if kind in kinds)

    @property
    def concerns_the_whole(self) -> bool:
        """Whether it lies in how the project is set up, and not in one path through its code."""
        return self.kind in ("name_clash", "release")

    @property
    def stops_the_start(self) -> bool:
        """Whether it stops the program as that loads, whichever model is chosen."""
        return self.concerns_the_whole or any(each.stops_the_start for each in self.blockers)

    @property
    def uses(self) -> list[Use]:
        """The places that use it."""
        return [use for each in self.findings for use in each.uses]

    @property
    def files(self) -> set[str]:
        """The files that it blocks, or else all that name it."""
        needing = {use.file for use in self.uses if not use.optional}
        return needing | {each.file for each in self.blockers or self.findings}

    @property
    def functions(self) -> dict[str, int]:
        """How often each of its functions is used, with those that block first."""
        named = [use for use in self.uses if use.name]
        needed = {use.name for use in named if not use.optional}
        counts = Counter(use.name for use in named)
        return dict(sorted(counts.items(), key=lambda c: (c[0] not in needed, -c[1], c[0])))

    @property
    def kernels(self) -> list[str]:
        """The project's own kernels that it compiles."""
        return list(dict.fromkeys(each.name for each in self.findings if each.kind == "kernel"))

    @property
    def what(self) -> str:
        """A few words on what it is."""
        return old_releases()[self.name].why if self.kind == "release" else _WORDING[self.kind][0]

    @property
    def next_step(self) -> str:
        """What to do about it."""
        if not self.blockers:
            return "Nothing is needed, since no path that runs depends on it."
        if self.kind == "release":
            return old_releases()[self.name].next_step
        if self.name == UNCLAIMED_SOURCES:
            return "Find what compiles these files, and port the kernels that your model calls."
        if all(each.detail == REQUIRED for each in self.findings):
            return _ONLY_REQUIRED
        known = extension_called(self.name)
        if known and known.extension.dialects:
            return advice_on_dialects(known.extension)
        step = NEXT_STEPS.get(self.name) if self.kind in ("cuda_package", "kernel") else None
        return step or _WORDING[self.kind][1]


def rank_causes(findings: Iterable[Finding]) -> list[Cause]:
    """Return the causes, with those that stop every model first and those with a fallback last."""
    causes: dict[str, Cause] = {}
    for each in findings:
        if each.kind in BLOCKING:
            name = each.cause or each.name
            causes.setdefault(name, Cause(name, [])).findings.append(each)
    return sorted(causes.values(), key=_rank)


def _rank(cause: Cause) -> tuple[list[int], str]:
    needed = [use for use in cause.uses if not use.optional]
    # What a program imports only inside a function is usually for an option.
    is_loaded = any(each.loads_at_start for each in cause.blockers)
    # A check has no uses to count, and no missing package hints that it is only for an option.
    is_a_check = cause.kind == "device_check"
    weight = len(needed) + len({use.file for use in needed})
    gravity = bool(cause.blockers), cause.concerns_the_whole, cause.stops_the_start, is_a_check
    return [-each for each in (*gravity, is_loaded, weight)], cause.name
