"""What a program asked of spconv, which the kernels that replace it follow where they can."""

from typing import NamedTuple


class Hints(NamedTuple):
    """The settings of spconv that choose how a layer is computed, and not what it computes."""

    algorithm: str | None = None  # The name of a `ConvAlgo`.
    direct_table: bool = True
    tf32: bool = False
