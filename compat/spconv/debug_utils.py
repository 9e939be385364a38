"""The function with which custom layers save the input that made them fail."""

import pickle
from pathlib import Path

from compat.spconv import constants

__all__ = ["spconv_save_debug_data"]


def spconv_save_debug_data(data: object) -> None:
    """Pickle `data` to the file `constants.SPCONV_DEBUG_SAVE_PATH`, if that is set."""
    if constants.SPCONV_DEBUG_SAVE_PATH:
        Path(constants.SPCONV_DEBUG_SAVE_PATH).write_bytes(pickle.dumps(data))
