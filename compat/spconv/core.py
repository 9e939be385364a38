from enum import Enum


class ConvAlgo(Enum):
    """A hint that layers accept and keep. The dispatcher chooses the kernel."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
