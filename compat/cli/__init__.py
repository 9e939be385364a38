"""The `compat` command. A subcommand's module, and torch with it, loads only when it runs."""

import sys
from collections.abc import Sequence
from importlib import import_module

from compat.cli import _arguments, _errors

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = _arguments.parser().parse_args(argv)
    try:
        _errors.check_environment()
        return int(import_module(f"compat.cli._{arguments.command}").run(arguments) or 0)
    except _errors.CommandError as error:
        print(f"compat {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
