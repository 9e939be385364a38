"""Sampling of maps, under mx_driving's names."""

from torch import Tensor
from torch.nn.functional import grid_sample

__all__ = ["grid_sampler2d_v2"]


def grid_sampler2d_v2(
    input_tensor: Tensor,
    grid_tensor: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Return torch's `grid_sample` of maps `[batch, channels, height, width]`."""
    return grid_sample(input_tensor, grid_tensor, mode, padding_mode, align_corners)
