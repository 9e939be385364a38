"""`compat migrate`: shows or writes the rewrite of a codebase's imports."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from compat._base.user_errors import FileError, as_text
from compat._bench.progress import progress
from compat.cli._patch import print_patch
from compat.cli._project import counted, in_words, scan_path
from compat.migration._libraries import extension_in, library_of, manifests, manifests_named
from compat.migration._rewrite import Migration, plan_migration, rewrite_of
from compat.migration._scan import Finding
from compat.migration._source.files import Project
from compat.migration._source.reading import Unreadable


def run(arguments: Namespace) -> int:
    """Print the diff or write the files, and return 1 if any file could not be rewritten."""
    scan = scan_path(arguments.path, manifests_named(arguments.only or ()))
    project, findings = scan.project, scan.findings
    for each in findings:
        if each.kind == "name_clash":
            raise FileError(project.root / each.file, each.detail)
    migration = plan_migration(project, project.sources, arguments.only)
    plans = [plan for plan in migration.files if plan.changes]
    folder, failures = _folder_of_the_patch(arguments.path), []
    for plan in progress(plans, "Rewriting") if arguments.write else plans:
        try:
            if arguments.write:
                rewrite_of(plan).write()
            else:
                print_patch(rewrite_of(plan), folder)
        except (Unreadable, OSError) as error:
            failures.append(f"{plan.path}: left alone: {getattr(error, 'strerror', None) or error}")
    lines = [_summary(len(plans) - len(failures), arguments.write, folder), *failures]
    lines += _what_moving_costs(migration)
    lines += _what_stays(migration)
    lines += _what_was_not_read(project, findings, migration)
    lines += _what_still_needs_install(project, findings, migration)
    print("\n".join(map(as_text, dict.fromkeys(lines))))
    return int(bool(failures))


def _folder_of_the_patch(path: Path) -> Path:
    """Return the folder from which the patch's paths start. git takes none that leads upward."""
    real = path.resolve()
    if real.is_relative_to(Path.cwd()):
        return Path.cwd()
    return real if real.is_dir() else real.parent


def _summary(changed: int, was_written: bool, folder: Path) -> str:
    if not changed:
        return "Nothing to rewrite."
    if was_written:
        return f"Rewrote {counted(changed, 'file')}."
    where = "here" if folder == Path.cwd() else f"in {folder}"
    return (
        f"--write would rewrite {counted(changed, 'file')}. "
        f"With `git apply -p0`, the diff applies {where}."
    )


def _what_moving_costs(migration: Migration) -> Iterator[str]:
    """Yield what a GPU would lose, whatever is installed here, since the code may run elsewhere."""
    moved = {each.library for plan in migration.files for each in plan.changes}
    for library in manifests().values():
        if library in moved and library.cost_of_moving:
            yield (
                f"On a GPU that has the real {library.name}, the moved code may be slower: "
                f"{library.cost_of_moving}. To keep the original there, leave {library.name} out "
                "with --only, and let compat.install() or `compat run` supply it elsewhere."
            )


def _what_stays(migration: Migration) -> Iterator[str]:
    for fork in migration.forks:
        yield f"{fork.path}: {fork.advice}"
    yield from sorted(
        f"No import of {library.name} moves, since {why}."
        for library, why in migration.held.items()
    )
    for plan in migration.files:
        for remark in sorted([*plan.stays, *plan.strings], key=lambda each: each.line):
            yield f"{plan.place(remark.line)}: {remark.text}"
    for path in migration.outside:
        yield f"{path}: left alone: a link leads to it, outside the project"


def _what_was_not_read(
    project: Project, findings: list[Finding], migration: Migration
) -> Iterator[str]:
    planned = {plan.path for plan in migration.files}  # The scan gives up sooner on deep nesting.
    for each in findings:
        if each.kind == "skipped" and (each.cell or project.root / each.file not in planned):
            yield f"{project.root / each.place}: left alone: {each.detail}"
    for path, why in sorted(project.passed_over.items()):
        yield f"{path}: not entered: {why}"


def _what_still_needs_install(
    project: Project, findings: list[Finding], migration: Migration
) -> Iterator[str]:
    """Yield the reasons why the rewritten program cannot do without `compat.install()`."""
    moved = {library.name for library in migration.libraries}
    rewritten = {plan.place(each.line) for plan in migration.files for each in plan.changes}
    indirect = {f"{library.name} has not moved" for library in migration.held}
    kernel_files = {file.name for library in manifests().values() for file in library.kernel_files}
    extensions = set()
    for each in findings:
        is_served = each.kind == "served"
        is_a_string = each.detail and str(project.root / each.place) not in rewritten
        if each.kind == "dependency" and moved.intersection(each.detail.split()):
            indirect.add(f"{each.name} {each.detail}")
        elif is_served and (use := extension_in(each.name)):
            extensions.add(use.extension.name)
        elif is_served and each.name in kernel_files:
            extensions.add(each.name)
        elif is_served and is_a_string and library_of(each.name) in migration.libraries:
            indirect.add(f"{each.name} is named by a string")
    if extensions:
        names = in_words(sorted(extensions))
        yield f"compat.install() or `compat run` is still needed, since it supplies {names}."
    if indirect:
        yield "compat.install() is still needed before the first import, or `compat run`, since:"
        yield from [f"  {reason}" for reason in sorted(indirect)]
