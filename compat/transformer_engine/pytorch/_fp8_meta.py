"""The histories of delayed scaling as the tensors that a layer's `fp8_meta` shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from compat._ops.fp8 import History, as_tables


@dataclass(eq=False)
class ScalingState:
    """One pass's scales and amaxes, copied from a layer's `histories` whenever they are read.

    Each matmul has a column for its input, weight and output in the forward pass, and for the
    gradients of its output and input in backward. The last of each is never quantised.
    """

    histories: Sequence[History]
    forward: bool
    length: int

    @property
    def scale(self) -> Tensor:
        """The factor by which each matrix is next multiplied, as float32 `[columns]`."""
        return as_tables(self.columns(), self.length)[0]

    @property
    def amax_history(self) -> Tensor:
        """The amaxes, as `[length, columns]`: this step's, then the earlier ones, oldest first."""
        return as_tables(self.columns(), self.length)[1]

    def columns(self) -> list[History]:
        """Return each column's history, which is a new one for a matrix that is not quantised."""
        columns = []
        for start in range(0, len(self.histories), 3):
            input, weight, gradient = self.histories[start : start + 3]
            columns += [input, weight, History()] if self.forward else [gradient, History()]
        return columns
