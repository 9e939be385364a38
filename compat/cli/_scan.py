"""`compat scan`: prints what in a codebase blocks a move to Ascend."""

from argparse import Namespace
from collections import Counter
from operator import attrgetter

from compat._base.user_errors import as_text
from compat.cli import _output
from compat.cli._project import counted, scan_path
from compat.migration._scan import Finding
from compat.migration._source.files import Project

# In the order of need: each kind's heading, and its noun in the summary.
_KINDS = {
    "name_clash": ("A module named compat", "name clashes"),
    "unserved": ("Names that compat does not offer", "unserved uses"),
    "extension": ("The project's own CUDA extensions", "own CUDA code"),
    "cuda_package": ("Other CUDA-only packages", "CUDA-only imports"),
    "skipped": ("Files that were not read", "unread files"),
    "float64": ("float64, which an NPU turns into float32", "float64"),
    "device": ("Hard-coded devices, which `compat run --device` redirects", "hard-coded devices"),
    "dependency": ("Packages that need `compat run` or compat.install()", ""),
    "served": ("Served by compat", ""),
}


def run(arguments: Namespace) -> int:
    """Print the scan's report, and return 1 if `--check` was given and there is a blocker."""
    project, findings = scan_path(arguments.path)
    blockers = sum(each.blocker for each in findings)
    if arguments.json:
        passed_over = {project.name_of(path): why for path, why in project.passed_over.items()}
        rows = [vars(f) | {"backends": f.backends, "blocker": f.blocker} for f in findings]
        totals = {"files": len(project.python), "blockers": blockers}
        _output.print_json({**totals, "passed_over": passed_over, "findings": rows})
    else:
        lines = _summary(project, findings) + _details(project, findings)
        print("\n".join(map(as_text, lines)))
    return int(arguments.check and blockers > 0)


def _summary(project: Project, findings: list[Finding]) -> list[str]:
    served = [each for each in findings if each.kind == "served"]
    rewritten = [each for each in served if each.migrate]
    names = {each.name for each in served}
    works = f"{counted(len(served), 'use')} of {counted(len(names), 'name')}"
    if slow := {each.name for each in served if each.ops and "ascend" not in each.backends}:
        works += f"; plain torch serves {len(slow)} of them on an NPU"
    files = counted(len({each.file for each in rewritten}), "file")
    counts = Counter[str](each.kind for each in findings)
    by_hand = [
        f"{noun}: {counts[kind]:,}" for kind, (_, noun) in _KINDS.items() if noun and counts[kind]
    ]
    blockers = counted(sum(each.blocker for each in findings), "blocker")
    return [
        f"Read {counted(len(project.python), 'Python file')}, and found {blockers}.",
        f"  Works now:         {works}",
        f"  migrate rewrites:  {counted(len(rewritten), 'import')} in {files}",
        f"  Needs a person:    {'; '.join(by_hand) or 'nothing'}",
    ]


def _details(project: Project, findings: list[Finding]) -> list[str]:
    lines = []
    for kind, (heading, _) in _KINDS.items():
        found = [each for each in findings if each.kind == kind]
        if kind == "dependency":  # One place is enough, since nothing there needs an edit.
            found = sorted(
                {each.name: each for each in reversed(found)}.values(), key=attrgetter("name")
            )
        if found:
            lines += ["", heading, *[_row(project, each) for each in found]]
    if project.passed_over:
        lines += ["", "Not entered"]
        lines += [f"  {path}: {why}" for path, why in sorted(project.passed_over.items())]
    return lines


def _row(project: Project, finding: Finding) -> str:
    place = f"  {project.root / finding.file}:{finding.line}:"
    if finding.kind in ("skipped", "name_clash"):
        return f"{place} {finding.detail}"
    notes = [finding.detail]
    if finding.optional and finding.kind != "served":
        notes.append("(optional)")
    if finding.backends:
        notes.append(f"({', '.join(finding.backends)})")
    if finding.kind in ("device", "float64"):
        notes.append(f" | {finding.source}")
    return " ".join(filter(None, [place, finding.name, *notes]))
