"""From Ascend's port of Transformer Engine."""

from enum import IntEnum

__all__ = ["NPUVersion"]


class NPUVersion(IntEnum):
    NONE = 0
    A2 = 2
    A3 = 3
    A5 = 5
    MAX_VERSION = 999
