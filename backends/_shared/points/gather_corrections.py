"""The gradient that the vendors' three-point interpolation leaves out."""

import torch
from torch import Tensor


def weights_gradient(grad: Tensor, features: Tensor, indices: Tensor) -> Tensor:
    """Return the gradient of three-point interpolation's weights, as `[batch, targets, 3]`."""
    places = (at[:, None].expand_as(grad) for at in indices.long().unbind(2))
    return torch.stack([(features.gather(2, at) * grad).sum(1) for at in places], 2)
