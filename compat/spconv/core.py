"""The names of spconv's convolution algorithms."""

from enum import Enum


class ConvAlgo(Enum):
    """The algorithm that a layer asks of an installed spconv, on a GPU.

    Every other backend has one algorithm, and ignores the choice.

    Attributes:
        Native: A gather, a matrix product and a scatter for each tap of the kernel.
        MaskImplicitGemm: One fused product, with a mask of the taps that each row uses.
        MaskSplitImplicitGemm: The fused product, with that mask split into parts.
        Batch: A choice of spconv 1, whose layers ignore it here.
        BatchGemmGather: Another such choice.
    """

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
    Batch = MaskImplicitGemm
    BatchGemmGather = MaskSplitImplicitGemm
