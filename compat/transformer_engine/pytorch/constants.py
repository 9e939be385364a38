"""Transformer Engine's enumerations, and the names of NPU generations from Ascend's port."""

from enum import Enum, IntEnum

__all__ = ["CPLoadBalancingStrategy", "DType", "NPUVersion"]


class CPLoadBalancingStrategy(Enum):
    """A way to share a sequence among context-parallel ranks. With one rank it changes nothing.

    Attributes:
        DUAL_CHUNK_SWAP: Each rank holds one chunk from each end of the sequence.
        NO_LOAD_BALANCE: Each rank holds one run of tokens.
    """

    DUAL_CHUNK_SWAP = "dual_chunk_swap"
    NO_LOAD_BALANCE = "no_load_balance"


class DType(IntEnum):
    """A tag for the type of a tensor's elements, which callers name when they choose a format.

    Attributes:
        kByte: uint8.
        kInt32: int32.
        kFloat32: float32.
        kFloat16: float16.
        kBFloat16: bfloat16.
        kFloat8E4M3: FP8 with 4 bits of exponent.
        kFloat8E5M2: FP8 with 5 bits of exponent.
        kFloat4E2M1: FP4, which compat does not offer.
    """

    kByte = 0
    kInt32 = 2
    kFloat32 = 4
    kFloat16 = 5
    kBFloat16 = 6
    kFloat8E4M3 = 7
    kFloat8E5M2 = 8
    kFloat4E2M1 = 10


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
