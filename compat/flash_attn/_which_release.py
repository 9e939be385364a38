"""Tells from the calling code whether it was written for release 1 or for release 2."""

import dis
import sys
from collections.abc import Mapping
from types import CodeType
from typing import Any

from compat.flash_attn._release_1 import (
    flash_attn_unpadded_func,
    flash_attn_unpadded_kvpacked_func,
    flash_attn_unpadded_qkvpacked_func,
)

_FUNCTIONS = {
    "flash_attn_unpadded_func": flash_attn_unpadded_func,
    "flash_attn_unpadded_kvpacked_func": flash_attn_unpadded_kvpacked_func,
    "flash_attn_unpadded_qkvpacked_func": flash_attn_unpadded_qkvpacked_func,
}


def unless_release_2_will_do(name: str) -> Any:
    """Give a function of release 1, as a module's `__getattr__`, to code that has no other way.

    Code that tries a name of release 1 and also has one of release 2 is asking which is installed.
    It must be told release 2, whose other functions and masks it would then get.
    """
    if name in _FUNCTIONS and not _is_a_probe(sys._getframe(1).f_code, name):
        return _FUNCTIONS[name]
    raise AttributeError(f"module 'flash_attn.flash_attn_interface' has no attribute {name!r}")


def is_written_for_release_1(names: Mapping[str, object]) -> bool:
    """Tell whether a module, given by its globals, has imported a function of release 1."""
    return not {*map(id, _FUNCTIONS.values())}.isdisjoint(map(id, names.values()))


def _is_a_probe(code: CodeType, name: str) -> bool:
    """Tell whether code names this function and one of release 2, and can do without either."""
    texts = [each for each in code.co_consts if isinstance(each, str)]
    words = [*code.co_names, *texts]
    has_an_except = any(each.opname == "POP_EXCEPT" for each in dis.get_instructions(code))
    only_tries = name in texts or (name in code.co_names and has_an_except)
    return only_tries and any(word.startswith("flash_attn_varlen_") for word in words)
