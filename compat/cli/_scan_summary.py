"""The sentences and groups of `compat scan`'s report, which its text and its HTML share."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from compat.cli._project import counted, in_words
from compat.migration._scan import Cause, Finding, Scan
from compat.migration._scan._devices import FAILS_ON_A_CPU
from compat.migration._scan._vendor_names import NEEDS_AN_NPU

# The findings that belong to no cause, in the order of need.
_HEADINGS = {
    "fork": "The project's own copies of libraries",
    "scheduler": "The project's own SDE steps, which compat.scheduler also has",
    "host_extension": "Extensions to build, which need no CUDA",
    "float64": "float64, which on an NPU is slow, or becomes float32",
    "device": "Hard-coded devices, which `compat run --device` redirects",
    "requirement": "Requirements that change",
    "dependency": "Packages that need `compat run` or compat.install()",
    "served": "Served by compat",
}


def headline(scan: Scan) -> str:
    """Return what was read, what was not, and how many blockers were found."""
    project = scan.project
    read = _listed(
        (len(_read(scan, project.python)), "Python file"),
        (len(_read(scan, project.notebooks)), "notebook"),
        (len(_read(scan, project.requirements)), "requirements file"),
    )
    blockers, causes = sum(each.blocker for each in scan.findings), len(blocking(scan))
    found = counted(blockers, "blocker") + (f" with {counted(causes, 'cause')}" if causes else "")
    skipped = [each for each in scan.findings if each.kind == "skipped"]
    missed = _listed(
        (sum(each.cell is None for each in skipped), "file"),
        (sum(each.cell is not None for each in skipped), "notebook cell"),
        (len(project.passed_over), "folder"),
    )
    warning = f" Did not read {missed}, which may hide more." if missed else ""
    return f"Read {read or 'no Python'}, and found {found}.{warning}"


def unread(scan: Scan) -> list[tuple[str, str]]:
    """Return each file, cell and folder that was not read, with the reason."""
    project = scan.project
    files = [(each.place, each.detail) for each in scan.findings if each.kind == "skipped"]
    return files + sorted((project.name_of(p), why) for p, why in project.passed_over.items())


def blocking(scan: Scan) -> list[Cause]:
    """Return the causes that block, from the gravest."""
    return [cause for cause in scan.causes if cause.blockers]


def avoidable(scan: Scan) -> list[Cause]:
    """Return the causes that the program has a way round."""
    return [cause for cause in scan.causes if not cause.blockers]


def effect(cause: Cause) -> str:
    """Return what a cause stops."""
    if cause.stops_the_start:
        return "stops the program as it loads"
    return "stops the code that uses it" if cause.blockers else "has a fallback"


def command_note(scan: Scan) -> str:
    """Return what to know before pasting the `compat run` line."""
    program = "Add the program's own arguments" if scan.script else "Put your program for SCRIPT"
    notes = [f"{program}, and on an Ascend machine use --device npu."]
    if " --unbuilt " in scan.command:
        notes.append("The modules after --unbuilt import, and raise when they are called.")
    if scan.to_mend_first:
        notes.append(f"It starts only once you have dealt with {in_words(scan.to_mend_first)}.")
    return " ".join(notes)


def totals(scan: Scan) -> dict[str, str]:
    """Return the lines that sum up all but the blockers, by their labels."""
    served = [each for each in scan.findings if each.kind == "served"]
    rewritten = [each for each in served if each.migrate]
    works = f"{counted(len(served), 'use')} of {counted(len({f.name for f in served}), 'name')}"
    if slow := {each.name for each in served if each.ops and "ascend" not in each.backends}:
        works += f"; plain torch serves {len(slow)} of them on an NPU"
    files = counted(len({each.file for each in rewritten}), "file")
    counts = Counter[str](each.kind for each in scan.findings)
    by_hand = {
        "hard-coded devices": counts["device"],
        "float64": counts["float64"],
        "requirements to change": counts["requirement"],
        "extensions to build": len({f.name for f in scan.findings if f.kind == "host_extension"}),
    }
    forks = [f"{each.file}: {each.detail}" for each in scan.findings if each.kind == "fork"]
    lines = {
        "Its own copies": "; ".join(forks),
        "Its own SDE step": _own_schedulers(scan),
        "Has a fallback": ", ".join(map(_what_is_missing, avoidable(scan))),
        "Fails on a CPU": _failing_on_a_cpu(scan),
        "Works now": works,
        "migrate rewrites": f"{counted(len(rewritten), 'import')} in {files}",
        "Needs a person": "; ".join(f"{noun}: {n:,}" for noun, n in by_hand.items() if n),
    }
    return {label: line for label, line in lines.items() if line}


def other_findings(scan: Scan) -> dict[str, list[Finding]]:
    """Return the findings that belong to no cause, by their headings."""
    groups = {}
    for kind, heading in _HEADINGS.items():
        found = [each for each in scan.findings if each.kind == kind]
        if kind == "dependency":  # One place is enough, since nothing there needs an edit.
            found = sorted({f.name: f for f in reversed(found)}.values(), key=attrgetter("name"))
        if found:
            groups[heading] = found
    return groups


def _own_schedulers(scan: Scan) -> str:
    found = [each for each in scan.findings if each.kind == "scheduler"]
    if not found:
        return ""
    more = f"; and {len(found) - 1:,} more like it" if len(found) > 1 else ""
    return f"{found[0].place}: {found[0].name} {found[0].detail}{more}"


def _failing_on_a_cpu(scan: Scan) -> str:
    failing = FAILS_ON_A_CPU, NEEDS_AN_NPU
    counts = Counter(each.name for each in scan.findings if each.detail in failing)
    return "; ".join(f"{name} in {counted(count, 'place')}" for name, count in counts.items())


def _what_is_missing(cause: Cause) -> str:
    return f"some names of {cause.name}" if cause.kind == "unserved" else cause.name


def _read(scan: Scan, paths: Iterable[Path]) -> set[str]:
    skipped = {f.file for f in scan.findings if f.kind == "skipped" and f.cell is None}
    return set(map(scan.project.name_of, paths)) - skipped


def _listed(*counts: tuple[int, str]) -> str:
    return in_words([counted(count, noun) for count, noun in counts if count])
