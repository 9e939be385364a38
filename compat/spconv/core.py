from enum import Enum


class ConvAlgo(Enum):
    """The algorithm that an installed spconv is asked for. Other backends have only one."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
