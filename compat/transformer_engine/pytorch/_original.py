"""Tells a program that has the real Transformer Engine on a GPU what it has left behind."""

import warnings
from functools import cache
from importlib.machinery import PathFinder

from compat.dispatch import FallbackWarning
from compat.dispatch import device as best_device


@cache
def warn_once_of_the_original() -> None:
    """Warn if the real library could have served a linear layer, since it is likely quicker."""
    if best_device().type != "cuda":
        return
    # This looks on the disk, whatever `compat.install()` has made the name mean.
    found = PathFinder.find_spec("transformer_engine")
    if found is not None and found.origin is not None:
        warnings.warn(
            "the real Transformer Engine is installed, but compat's layers do not use its fused "
            "matrix products, its attention or its overlap of communication, and so may be slower "
            "on this GPU. To keep the original here, import transformer_engine after a plain "
            "compat.install(), which supplies it only where it is missing",
            FallbackWarning,
            stacklevel=2,
        )
