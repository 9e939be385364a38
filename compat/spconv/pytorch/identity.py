"""A layer that changes nothing, for the shortcut branch of a `ConcatTable`."""

from typing import TypeVar

from torch import nn

_Value = TypeVar("_Value")


class Identity(nn.Module):
    """A layer that returns its input.

    It is no `SparseModule`, so a `SparseSequential` gives it only the features.
    """

    def forward(self, input: _Value) -> _Value:
        """Return `input` itself, whatever its type."""
        return input

    def input_spatial_size(self, out_size: _Value) -> _Value:
        """Return the input size that gives the output size `out_size`, which is the same."""
        return out_size
