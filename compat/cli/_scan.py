"""`compat scan`: prints what in a codebase blocks a move to Ascend."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from compat._base.user_errors import as_text
from compat.cli import _output
from compat.cli import _scan_summary as summary
from compat.cli._project import counted, scan_all
from compat.cli._scan_html import write_html
from compat.migration._scan import Cause, Finding, Scan

# The answer should fit on a screen, so these are the most that it shows without `--details`.
_MOST_CAUSES, _MOST_FUNCTIONS, _MOST_UNREAD = 8, 6, 5


def run(arguments: Namespace) -> int:
    """Print the scan's report, and return 1 if `--check` was given and there is a blocker."""
    scan = scan_all(arguments.path)
    if arguments.html:
        write_html(scan, arguments.path.resolve().name, arguments.html)
    if arguments.json:
        _output.print_json(_as_json(scan))
    else:
        print("\n".join(map(as_text, _lines(scan, arguments.details))))
    return int(arguments.check and bool(summary.blocking(scan)))


def _as_json(scan: Scan) -> dict[str, Any]:
    project = scan.project
    causes = [
        {
            "name": cause.name,
            "kind": cause.kind,
            "blockers": len(cause.blockers),
            "stops_the_start": cause.stops_the_start,
            "functions": cause.functions,
            "kernels": cause.kernels,
            "next_step": cause.next_step,
        }
        for cause in scan.causes
    ]
    return {
        "files": len(project.sources),
        "blockers": sum(each.blocker for each in scan.findings),
        "headline": summary.headline(scan),
        "command": scan.command,
        "causes": causes,
        "passed_over": {project.name_of(path): why for path, why in project.passed_over.items()},
        "findings": [
            asdict(each) | {"backends": each.backends, "blocker": each.blocker}
            for each in scan.findings
        ],
    }


def _lines(scan: Scan, details: bool) -> Iterator[str]:
    yield summary.headline(scan)
    unread, causes = summary.unread(scan), summary.blocking(scan)
    shown = unread if details else unread[:_MOST_UNREAD]
    yield from [f"  Not read: {scan.project.root / place}: {why}" for place, why in shown]
    if len(unread) > len(shown):
        yield f"  Not read: {len(unread) - len(shown):,} more"
    for rank, cause in enumerate(causes if details else causes[:_MOST_CAUSES], 1):
        yield from ["", *_cause(scan, f"{rank}. ", cause, details)]
    if not details and (rest := causes[_MOST_CAUSES:]):
        yield from ["", f"And {len(rest)} more: {', '.join(cause.name for cause in rest)}"]
    yield from ["", "To start it:", f"  {scan.command}", summary.command_note(scan), ""]
    yield from [f"{label + ':':18}{line}" for label, line in summary.totals(scan).items()]
    if not details:
        yield from ["", "--details lists every place, and --html FILE writes a report to hand on."]
        return
    for cause in summary.avoidable(scan):
        yield from ["", *_cause(scan, "", cause, details)]
    for heading, findings in summary.other_findings(scan).items():
        yield from ["", heading, *[f"  {_row(scan, each)}" for each in findings]]


def _cause(scan: Scan, rank: str, cause: Cause, details: bool) -> Iterator[str]:
    yield f"{rank}{cause.name}: {cause.what}"
    yield f"   It {summary.effect(cause)}, in {counted(len(cause.files), 'file')}."
    functions = [f"{name} ({count})" for name, count in cause.functions.items()]
    for label, names in (("Has: ", cause.kernels), ("Uses:", functions)):
        if not details and len(names) > _MOST_FUNCTIONS:
            names[_MOST_FUNCTIONS:] = [f"and {len(names) - _MOST_FUNCTIONS} more"]
        if names:
            yield f"   {label}  {', '.join(names)}"
    if not details:
        yield f"   See:   {_row(scan, cause.blockers[0])}"
    yield f"   Next:  {cause.next_step}"
    for finding in cause.findings if details else ():
        yield f"     {_row(scan, finding)}"
        for use in finding.uses if finding.kind != "unserved" else ():
            note = " (optional)" if use.optional else ""
            yield f"       {scan.project.root / use.place}:{note} {use.source}"


def _row(scan: Scan, finding: Finding) -> str:
    place = f"{scan.project.root / finding.place}:"
    if finding.kind == "name_clash":
        return f"{place} {finding.detail}"
    notes = [finding.detail]
    if finding.optional and finding.kind != "served":
        notes.append("(optional)")
    if finding.backends:
        notes.append(f"({', '.join(finding.backends)})")
    if finding.kind in ("device", "float64"):
        notes.append(f" | {finding.source}")
    return " ".join(filter(None, [place, finding.name, *notes]))
