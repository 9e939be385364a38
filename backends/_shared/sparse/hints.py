"""What a program asked of spconv, which the kernels that replace it follow where they can."""

from typing import NamedTuple


class Hints(NamedTuple):
    algorithm: str | None = None  # The name of a `ConvAlgo`.
    direct_table: bool = True
    tf32: bool = False
