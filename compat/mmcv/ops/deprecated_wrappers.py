"""Torch's own layers under the deprecated names of `mmcv.ops`, which warn when they are built.

mmcv wrapped them to take empty batches, which torch now does itself.
"""

import warnings
from typing import Any

from torch import nn

__all__ = ["Conv2d", "ConvTranspose2d", "Linear", "MaxPool2d"]


class _WarnsWhenBuilt:
    """A mixin that gives a `DeprecationWarning` once the torch layer has been built."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        name = type(self).__name__.removesuffix("_deprecated")
        message = f"{name} is deprecated in mmcv.ops; import it from mmcv.cnn"
        warnings.warn(message, DeprecationWarning, stacklevel=2)


class Conv2d_deprecated(_WarnsWhenBuilt, nn.Conv2d):
    """A `torch.nn.Conv2d` that gives a `DeprecationWarning` when it is built."""


class ConvTranspose2d_deprecated(_WarnsWhenBuilt, nn.ConvTranspose2d):
    """A `torch.nn.ConvTranspose2d` that gives a `DeprecationWarning` when it is built."""


class Linear_deprecated(_WarnsWhenBuilt, nn.Linear):
    """A `torch.nn.Linear` that gives a `DeprecationWarning` when it is built."""


class MaxPool2d_deprecated(_WarnsWhenBuilt, nn.MaxPool2d):
    """A `torch.nn.MaxPool2d` that gives a `DeprecationWarning` when it is built."""


Conv2d = Conv2d_deprecated
"""A `torch.nn.Conv2d` that gives a `DeprecationWarning` when it is built."""

ConvTranspose2d = ConvTranspose2d_deprecated
"""A `torch.nn.ConvTranspose2d` that gives a `DeprecationWarning` when it is built."""

Linear = Linear_deprecated
"""A `torch.nn.Linear` that gives a `DeprecationWarning` when it is built."""

MaxPool2d = MaxPool2d_deprecated
"""A `torch.nn.MaxPool2d` that gives a `DeprecationWarning` when it is built."""
