"""The way from a torch tensor to the tensors that the generators in `spconv.utils` take."""

from torch import Tensor

from compat.cumm import tensorview

__all__ = ["torch_tensor_to_tv"]


def torch_tensor_to_tv(ten: Tensor) -> tensorview.Tensor:
    """Wrap a torch tensor on any device in a tensorview tensor that shares its memory."""
    return tensorview.Tensor(ten)
