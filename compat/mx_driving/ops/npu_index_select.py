"""The selection of rows, under mx_driving's names."""

from torch import Tensor

__all__ = ["npu_index_select"]


def npu_index_select(feature: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return torch's `index_select` of `feature` along `dim`, at `index`, `[places]`."""
    return feature.index_select(dim, index)
