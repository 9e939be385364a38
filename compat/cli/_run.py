"""`compat run`: starts an unmodified program on compat."""

import os
import shutil
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from compat._base.user_errors import CommandError, FileError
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
    save_to = arguments.save_to and str(arguments.save_to.absolute())
    shadow = arguments.shadow or bool(save_to)
    settings = Settings(
        arguments.only, arguments.device, arguments.unbuilt, arguments.trace, shadow, save_to
    )
    try:
        if save_to:
            os.makedirs(save_to, exist_ok=True)
        os.execve(command[0], command, settings.environment())
    except OSError as error:
        raise FileError(Path(error.filename or command[0]), str(error.strerror).lower()) from error


def _command(arguments: Namespace) -> tuple[list[str], Path]:
    """Return the command to start, and the folder that Python will put first on its path."""
    words = arguments.program
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise CommandError("name a script, or a module after -m")
    if arguments.module:
        return [sys.executable, "-m", *words], Path()
    if _is_another_language(words[0]):
        return words, Path()
    if os.path.exists(words[0]):
        script = Path(words[0]).resolve()
        return [sys.executable, "--", *words], script if script.is_dir() else script.parent
    beside_python = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    if program := shutil.which(words[0], path=beside_python):
        return [program, *words[1:]], Path()
    raise FileError(Path(words[0]), "no such file")


def _is_another_language(file: str) -> bool:
    """Return whether a file is a binary, or a script for an interpreter that is not Python."""
    if file.endswith(".py") or not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    with open(file, "rb") as stream:
        first = stream.readline(256)
    return first.startswith(b"\x7fELF") or (first.startswith(b"#!") and b"python" not in first)
