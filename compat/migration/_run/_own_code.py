"""Tells the program's own code from torch, compat and the other installed packages."""

import sys


def caller_is_the_program() -> bool:
    """Of whoever called the function that asks, or imported what it is asked about."""
    frame = sys._getframe(2)
    while frame.f_back and "importlib" in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    package, file = frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_filename
    installed = "/site-packages/" in file or "/dist-packages/" in file
    return package == "__main__" or not (installed or package in ("torch", "compat"))
