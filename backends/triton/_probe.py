"""Finds out whether Triton can run here."""

import os
from importlib import import_module
from importlib.util import find_spec

import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
# Older interpreters fail on a loop whose length is known only at run time.
OLDEST = (3, 7) if INTERPRETED else (3, 2)


def triton_version() -> tuple[int, ...]:
    """Return the installed Triton's major and minor version."""
    return tuple(map(int, import_module("triton").__version__.split(".")[:2]))


def probe() -> str | None:
    """Return why Triton cannot run here, or `None` if it can."""
    if not INTERPRETED:
        if torch.version.cuda is None:
            return "this build of torch has no CUDA"
        if torch.cuda.device_count() == 0:
            return "there is no CUDA device"
    if find_spec("triton") is None:
        return "triton is not installed"
    triton = import_module("triton")
    if triton_version() < OLDEST:
        return f"triton {triton.__version__} is older than {OLDEST[0]}.{OLDEST[1]}"
    # Triton's own functions were made for one mode or the other when it was imported.
    if isinstance(triton.language.cdiv, triton.JITFunction) == INTERPRETED:
        return "TRITON_INTERPRET must be set before compat and triton are imported"
    if not INTERPRETED:
        # This builds Triton's driver module, and raises without a C compiler or libcuda.
        _ = triton.runtime.driver.active.utils
    return None
