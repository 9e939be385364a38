"""The names of NPU generations, as in Ascend's port of Transformer Engine."""

from enum import IntEnum

__all__ = ["NPUVersion"]


class NPUVersion(IntEnum):
    """A generation of Ascend's Atlas products. Later ones compare as greater.

    Attributes:
        NONE: There is no NPU.
        A2: Atlas A2, whose chips are the Ascend 910B1, 910B2 and so on.
        A3: Atlas A3, whose chips' names start with `Ascend910_93`.
        A5: Atlas A5, whose chips' names start with `Ascend950` or `Ascend910_95`.
        MAX_VERSION: An NPU of any other name, older chips included.
    """

    NONE = 0
    A2 = 2
    A3 = 3
    A5 = 5
    MAX_VERSION = 999
