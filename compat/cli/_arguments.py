"""The commands and options of the `compat` command line."""

import os
import re
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import compat
from compat._base.user_errors import as_text
from compat._bench import workloads
from compat._bench.lidar import MAX_COLUMNS, MIN_COLUMNS
from compat.cli._python_flags import CommandParser
from compat.migration._libraries import manifests, manifests_named
from compat.migration._run._settings import DEVICES

_SCAN = "a KITTI .bin, nuScenes .pcd.bin or .npy file (default: a simulated street scan)"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Print the usage and a message, which may repeat an argument, as text, and exit."""
        super().error(as_text(message))


def parser() -> ArgumentParser:
    """Return the parser of the whole command line."""
    root = _Parser(prog="compat", description=str(compat.__doc__).partition("\n")[0])
    root.add_argument("--version", action="version", version=f"compat {compat.__version__}")
    commands = root.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=CommandParser
    )

    def command(name: str, job: str) -> ArgumentParser:
        return commands.add_parser(name, help=job, description=job)

    info = command("info", "List the backends, why any is missing, and the ops of each.")

    verify = command(
        "verify", "Compare every kernel with the reference, on this machine's devices."
    )
    for part in ("op", "backend"):
        verify.add_argument(
            f"--{part}", action="append", metavar="NAME", help=f"only this {part}; may be repeated"
        )
    verify.add_argument(
        "--models",
        type=lambda text: [name.strip().lower() for name in text.split(",")],
        action="extend",
        metavar="NAME,...",
        help="also run these models' layers at their real sizes, which takes minutes: second, "
        "centerpoint, resnet-dcn, bevformer, llama, ptv3, all or none (default: all on an "
        "accelerator)",
    )

    demo = command("demo", "Run real models on every backend here, with their time and error.")
    demo.add_argument("scan", nargs="?", type=_path, metavar="SCAN", help=_SCAN)
    demo.add_argument(
        "--plot",
        type=_path,
        metavar="FILE",
        help="draw the scan and its features from above, as PNG, JPEG, PDF or SVG",
    )
    demo.add_argument(
        "--only",
        type=_workload,
        action="append",
        metavar="WORKLOAD",
        help="run just this one of sparse, attention, scheduler, transformer; may be repeated",
    )

    bench = command("bench", "Time compat beside the libraries that it replaces.")
    bench.add_argument(
        "workloads",
        nargs="*",
        type=_workload,
        metavar="WORKLOAD",
        help=f"any of {', '.join(_workloads_and_parts())} (default: all)",
    )
    bench.add_argument("--scan", type=_path, metavar="FILE", help=_SCAN)
    bench.add_argument(
        "--scale",
        type=_count(1, 20),
        default=1,
        metavar="N",
        help="overlay shifted copies of the scan until it has N times the voxels, up to 20",
    )
    bench.add_argument(
        "--threads",
        type=_count(1, 1024),
        metavar="N",
        help="CPU threads (default: the workload's own number, or else torch's)",
    )
    bench.add_argument(
        "--repeats",
        type=_count(1, 10_000),
        default=7,
        metavar="N",
        help="timed runs of compat and of each peer (default: %(default)s)",
    )
    bench.add_argument(
        "--match",
        type=_pattern,
        default="",
        metavar="REGEX",
        help="run only the measurements whose titles match this, ignoring case",
    )
    bench.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="NAME",
        help="leave out this peer, or this forced backend; may be repeated",
    )
    for keeper in (verify, bench):
        keeper.add_argument(
            "--output",
            type=_path,
            metavar="FILE",
            help="write the JSON here after every result, so that a crash loses none",
        )
    jobs = {verify: "share the work", bench: "compile the GPU's kernels before the timing starts"}
    for compiler, job in jobs.items():
        compiler.add_argument(
            "--jobs",
            type=_count(1, 256),
            default=1,
            metavar="N",
            help=f"processes that {job} (default: none but this one)",
        )

    scan = command("scan", "Rank what in a codebase blocks a move to Ascend, with next steps.")
    scan.add_argument("--check", action="store_true", help="exit with 1 if there is a blocker")
    scan.add_argument("--details", action="store_true", help="list every finding, by file and line")
    scan.add_argument(
        "--html",
        type=_path,
        metavar="FILE",
        help="also write the whole report as one page, which needs no network and has no script",
    )

    migrate = command("migrate", "Rewrite a codebase's imports to compat's. It shows a diff.")
    migrate.add_argument("--write", action="store_true", help="change the files")

    run = command("run", "Run an unmodified program on compat.")
    _add_run_options(run)

    replay = command("replay", "Repeat a call that shadow saved, beside the reference.")
    replay.add_argument("file", type=_path, metavar="FILE")

    for project_reader in (scan, migrate):
        project_reader.add_argument("path", type=_path, metavar="PATH", help="a folder or a file")
    for mover, verb in ((migrate, "rewrite the imports of"), (run, "replace")):
        mover.add_argument(
            "--only",
            type=_libraries,
            action="extend",
            metavar="LIBRARY,...",
            help=f"{verb} only these libraries: {', '.join(manifests())}; or none",
        )
    for reader in (demo, bench):
        reader.add_argument(
            "--columns",
            type=_count(MIN_COLUMNS, MAX_COLUMNS),
            metavar="N",
            help="read the scan as raw float32 with N values a point, x, y and z first",
        )
    for reporter in (info, verify, bench, scan):
        reporter.add_argument("--json", action="store_true", help="print JSON instead of tables")
    return root


def _add_run_options(run: ArgumentParser) -> None:
    run.add_argument(
        "--device",
        choices=DEVICES,
        help="send the devices that the program names to this one",
    )
    for flag, meaning in {
        "--unbuilt": "extensions that may be missing or broken: they import, and raise when called",
        "--own": "count these as the program's own code, which is told that it has a GPU",
        "--not-own": "count these as libraries, which are told that there is none",
    }.items():
        run.add_argument(
            flag, type=_names, action="extend", default=[], metavar="MODULE,...", help=meaning
        )
    run.add_argument(
        "--extension",
        type=_port,
        action="append",
        default=[],
        metavar="NAME=MODULE",
        help="import your own port, a module or a .py file, in place of NAME; may be repeated",
    )
    run.add_argument(
        "--trace",
        action="store_true",
        help="as each process ends, print which kernels ran, to stderr",
    )
    run.add_argument(
        "--shadow",
        action="store_true",
        help="as each process ends, print the calls that differ from the reference, to stderr",
    )
    run.add_argument(
        "--save-to",
        type=_path,
        metavar="FOLDER",
        help="as --shadow, and save those calls for `compat replay`",
    )
    run.add_argument("-m", dest="module", action="store_true", help="the program is a module")
    run.add_argument(
        "program",
        nargs=REMAINDER,
        metavar="SCRIPT ...",
        help="a script, a module or a command such as torchrun, and its arguments; "
        "Python's own flags, such as -u and -c, may come before it",
    )
    run.set_defaults(python_flags=[])


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _port(text: str) -> tuple[str, str]:
    name, _, port = text.partition("=")
    if not (name and port):
        raise ArgumentTypeError(f"{text!r} is not of the form NAME=MODULE")
    return name, port


def _libraries(text: str) -> list[str]:
    try:
        names = [] if text == "none" else [name.strip() for name in text.split(",")]
        return [library.name for library in manifests_named(names)]
    except ValueError as error:
        raise ArgumentTypeError(error) from error


def _path(text: str) -> Path:
    # Not every shell expands the ~ in `make demo SCAN=~/scan.bin`.
    return Path(os.path.expanduser(text))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} is no regular expression: {error}") from error


def _workloads_and_parts() -> list[str]:
    return [each for name in workloads.names() for each in (name, *workloads.parts(name))]


def _workload(name: str) -> str:
    if name not in _workloads_and_parts():
        raise ArgumentTypeError(f"{name!r} is not one of {', '.join(_workloads_and_parts())}")
    return name


def _count(least: int, most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not least <= int(text) <= most:
            raise ArgumentTypeError(f"must be from {least} to {most}, not {text}")
        return int(text)

    return count
