"""Sampling of volumes, under mx_driving's names."""

from torch import Tensor
from torch.nn.functional import grid_sample

__all__ = ["grid_sampler3d_v1"]


def grid_sampler3d_v1(
    features: Tensor,
    grid: Tensor,
    interpolation: str = "bilinear",
    padding: str = "zeros",
    align: bool = True,
) -> Tensor:
    """Return torch's `grid_sample` of volumes `[batch, channels, depth, height, width]`.

    Unlike in torch, the corners are aligned by default.
    """
    return grid_sample(features, grid, interpolation, padding, align)
