"""Tells the program's own code from torch, compat and the other installed packages."""

import sys
from types import FrameType


def caller_is_the_program() -> bool:
    """Return whether the program's own code called the function that asks, or began its import."""
    frame = sys._getframe(2)
    while frame.f_back and _only_passes_an_import_on(frame):
        frame = frame.f_back
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    file = frame.f_code.co_filename
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return package == "__main__" or not (is_installed or package in ("torch", "compat"))


def _only_passes_an_import_on(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return "importlib" in module or module == "compat._base.real_modules"
