"""Reads Python's own flags among the words of `compat run`, as Python reads them."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

# Letters that stand alone, then perhaps one that takes the rest of the word or else the next word.
_FLAGS = re.compile(
    r"-(?=.)(?P<alone>[bBdEiIOPqRsStuvVx]*)((?P<valued>[cmWX])(?P<value>.*))?", re.DOTALL
)
_LONG_FLAG = "--check-hash-based-pycs"


class CommandParser(ArgumentParser):
    """A command's parser. One with a default for `python_flags` keeps those from argparse."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Parse the command's own options, and set `python_flags` and `program` as they stand."""
        if self.get_default("python_flags") is None:
            return super().parse_known_args(args, namespace)
        ours, flags, program = self._split(list(args))
        parsed, unknown = super().parse_known_args(ours, namespace or Namespace())
        vars(parsed).update(python_flags=flags, program=program)
        return parsed, unknown

    def _split(self, words: list[str]) -> tuple[list[str], list[str], list[str]]:
        ours: list[str] = []
        flags: list[str] = []
        while words and words[0].startswith("-") and words[0] != "-":
            if words[0] == "--":
                return ours, flags, words[1:]
            if found := leading_flags(words):
                flags, words = flags + found, words[len(found) :]
                if found[-2:-1] == ["-m"] and found[-1].startswith("--"):
                    # Our options may come between `-m` and the module.
                    more, _, words = self._split([found[-1], *words])
                    return ours + more, flags[:-1] + words[:1], words[1:]
                if ends_with_the_program(flags):
                    break
            else:
                count = 2 if self._takes_a_value(words[0]) else 1
                ours, words = ours + words[:count], words[count:]
        return ours, flags, words

    def _takes_a_value(self, word: str) -> bool:
        """Tell whether a word is one of our options, or short for one, that the next word ends."""
        return any(
            option.startswith(word) and action.nargs != 0
            for action in self._actions
            for option in action.option_strings
        )


def leading_flags(words: Sequence[str]) -> list[str]:
    """Return Python's flags at the start of `words`, with the code or module if they name one."""
    return list(words[: _read(words)[0]])


def letters_of(flags: Sequence[str]) -> str:
    """Return the letters of Python's flags, without their values."""
    return _read(flags)[1]


def ends_with_the_program(flags: Sequence[str]) -> bool:
    """Return whether the flags have `-c` or `-m`, after which all words are the program's."""
    return letters_of(flags).endswith(("c", "m"))


def _read(words: Sequence[str]) -> tuple[int, str]:
    """Return how many of the first words are Python's flags and values, and the flags' letters."""
    count, letters = 0, ""
    while count < len(words) and not letters.endswith(("c", "m")):
        if words[count] == _LONG_FLAG:
            count += 2
        elif flag := _FLAGS.fullmatch(words[count]):
            letters += flag["alone"] + (flag["valued"] or "")
            count += 2 if flag["valued"] and not flag["value"] else 1
        else:
            break
    return count, letters
