import torch
from torch import Tensor


def weights_gradient(grad: Tensor, features: Tensor, indices: Tensor) -> Tensor:
    """Of three-point interpolation, which they leave out."""
    places = (at[:, None].expand_as(grad) for at in indices.long().unbind(2))
    return torch.stack([(features.gather(2, at) * grad).sum(1) for at in places], 2)
