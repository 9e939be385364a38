"""The activations that spconv can fuse into a convolution."""

from typing import Any

from torch import Tensor
from torch.nn.functional import leaky_relu

_NAMES = ("None_", "ReLU", "Sigmoid", "LeakyReLU")


def activation_name(act_type: Any) -> str:
    """Return the name of one of cumm's activations, which is "None_" for `None`."""
    name: str = "None_" if act_type is None else getattr(act_type, "name", "")
    if name not in _NAMES:
        raise ValueError(f"act_type must be None or a tensorview.gemm.Activation, not {act_type!r}")
    return name


def activate(features: Tensor, act_type: Any, slope: float) -> Tensor:
    """Apply one of cumm's activations. Only the leaky ReLU uses `slope`."""
    name = activation_name(act_type)
    if name == "ReLU":
        return features.relu()
    if name == "Sigmoid":
        return features.sigmoid()
    return leaky_relu(features, slope) if name == "LeakyReLU" else features
