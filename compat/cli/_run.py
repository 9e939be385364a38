"""`compat run`: starts an unmodified program on compat."""

import os
import re
import shutil
import signal
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from compat._base.user_errors import CommandError, FileError
from compat.cli._python_flags import ends_with_the_program, leading_flags, letters_of
from compat.migration._install._ports import address_of
from compat.migration._run._settings import Settings
from compat.migration._source.clash import ADVICE, modules_named_compat


def run(arguments: Namespace) -> None:
    """Replace this process with the program, whose signals and exit status are then its own."""
    command, home = _command(arguments)
    scripts = [Path(word) for word in command if word.endswith(".py")]  # As after `torchrun`.
    for file in modules_named_compat(home, *[each.resolve().parent for each in scripts[:1]]):
        raise FileError(file, ADVICE)
    if arguments.device == "npu" and find_spec("torch_npu") is None:
        raise CommandError("--device npu needs torch_npu, which is not installed")
    settings = _settings(arguments)
    try:
        if settings.save_to:
            os.makedirs(settings.save_to, exist_ok=True)
        _execute(command, os.environ | settings.variables())
    except OSError as error:
        raise FileError(Path(error.filename or command[0]), str(error.strerror).lower()) from error


def _settings(arguments: Namespace) -> Settings:
    settings = Settings(
        default_libraries=arguments.only is None,
        named_libraries=arguments.only or [],
        device=arguments.device,
        unbuilt=arguments.unbuilt,
        own=arguments.own,
        not_own=arguments.not_own,
        trace=arguments.trace,
        shadow=arguments.shadow or bool(arguments.save_to),
        save_to=arguments.save_to and str(arguments.save_to.absolute()),
    )
    try:
        for name, port in arguments.extension:
            settings = settings.joined_with(Settings(extensions={name: address_of(port)}))
        settings.check()
    except ValueError as error:
        raise CommandError(str(error)) from error
    return settings


def _execute(command: list[str], environment: dict[str, str]) -> None:
    # Python ignores these two as it starts, and a shell script would inherit that.
    ignored = (signal.SIGPIPE, signal.SIGXFSZ)
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in ignored}
    try:
        os.execve(command[0], command, environment)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _command(arguments: Namespace) -> tuple[list[str], Path]:
    """Return the command to start, and the folder that Python will put first on its path."""
    flags, words = arguments.python_flags, arguments.program
    if not (words or flags):
        raise CommandError("name a script, a module after -m, or code after -c")
    if not flags and (program := _other_program(words[0])):
        if re.fullmatch(r"python[\d.]*", os.path.basename(program)):
            _refuse_isolation(leading_flags(words[1:]))
        return [program, *words[1:]], Path()
    _refuse_isolation(flags)
    if not words or words[0] == "-" or ends_with_the_program(flags):
        return [sys.executable, *flags, *words], Path()
    if not os.path.exists(words[0]):
        raise FileError(Path(words[0]), "no such file")
    script = Path(words[0]).resolve()
    end_of_flags = ["--"] if words[0].startswith("-") else []
    home = script if script.is_dir() else script.parent
    return [sys.executable, *flags, *end_of_flags, *words], home


def _other_program(word: str) -> str | None:
    """Return the file to execute, unless the word is for our own Python to run."""
    if os.path.exists(word):
        return word if _is_another_language(word) else None
    beside_python = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    return shutil.which(word, path=beside_python)


def _refuse_isolation(flags: list[str]) -> None:
    if letters := set(letters_of(flags)) & set("EIS"):
        raise CommandError(
            f"Python's -{min(letters)} would keep compat out of the program; leave it out, or call "
            "compat.install() in the program"
        )


def _is_another_language(file: str) -> bool:
    """Return whether a file is a binary, or a script for an interpreter that is not Python."""
    if file.endswith(".py") or not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    with open(file, "rb") as stream:
        first = stream.readline(256)
    return first.startswith(b"\x7fELF") or (first.startswith(b"#!") and b"python" not in first)
