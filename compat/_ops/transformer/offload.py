"""Keeps the tensors that autograd saves in the host's memory until backward wants them."""

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from compat._base.torch_private import base_of

# A smaller tensor frees too little to be worth two copies.
_FEWEST_ELEMENTS = 1 << 12
_Saved = tuple[Tensor, torch.device]


def activations_on_the_host() -> saved_tensors_hooks:
    """Return a context inside which saved activations leave the accelerator. Weights stay."""
    return saved_tensors_hooks(_pack, _unpack)


def _pack(tensor: Tensor) -> _Saved:
    is_a_weight = isinstance(tensor, nn.Parameter) or isinstance(base_of(tensor), nn.Parameter)
    stays = is_a_weight or tensor.numel() < _FEWEST_ELEMENTS or tensor.is_cpu
    # A saved output would otherwise hold its own graph, and never be freed.
    return (tensor.detach() if stays else tensor.detach().cpu()), tensor.device


def _unpack(saved: _Saved) -> Tensor:
    tensor, device = saved
    return tensor if tensor.device == device else tensor.to(device)
