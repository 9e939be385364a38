from typing import TypeVar

from torch import nn

_Value = TypeVar("_Value")


class Identity(nn.Module):
    def forward(self, input: _Value) -> _Value:
        return input

    def input_spatial_size(self, out_size: _Value) -> _Value:
        return out_size
