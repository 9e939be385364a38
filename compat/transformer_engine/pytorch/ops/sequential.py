from torch import nn

__all__ = ["Sequential"]


class Sequential(nn.Sequential):
    """Runs ops, or any other modules, one after another."""
