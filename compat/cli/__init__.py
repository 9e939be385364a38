"""The `compat` command. A subcommand's module, and torch with it, loads only when it runs."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from compat._base.user_errors import CommandError, as_text
from compat.cli import _arguments
from compat.cli._environment import check_environment

__all__ = ["main"]

_WITHOUT_TORCH = ("scan", "migrate", "run")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = _arguments.parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name may be in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.command not in _WITHOUT_TORCH:
            check_environment()
        return int(import_module(f"compat.cli._{arguments.command}").run(arguments) or 0)
    except CommandError as error:
        print(as_text(f"compat {arguments.command}: {error}", keep="\t\n"), file=sys.stderr)
        return 1
    except BrokenPipeError:  # As after `| head`. Python would flush again as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
