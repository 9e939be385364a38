"""Max pooling, under mx_driving's names."""

from torch import Tensor
from torch.nn.functional import max_pool2d

__all__ = ["npu_max_pool2d"]


def npu_max_pool2d(x: Tensor, kernel_size: int, stride: int, padding: int) -> Tensor:
    """Return torch's `max_pool2d` of maps `[batch, channels, height, width]`, with its gradient."""
    return max_pool2d(x, kernel_size, stride, padding)
