"""Torch's layers. mmcv wrapped them for empty batches, which torch now takes itself."""

import warnings
from typing import Any

from torch import nn

__all__ = ["Conv2d", "ConvTranspose2d", "Linear", "MaxPool2d"]


class _Deprecated:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        name = type(self).__name__.removesuffix("_deprecated")
        message = f"{name} is deprecated in mmcv.ops; import it from mmcv.cnn"
        warnings.warn(message, DeprecationWarning, stacklevel=2)


class Conv2d_deprecated(_Deprecated, nn.Conv2d):
    pass


class ConvTranspose2d_deprecated(_Deprecated, nn.ConvTranspose2d):
    pass


class Linear_deprecated(_Deprecated, nn.Linear):
    pass


class MaxPool2d_deprecated(_Deprecated, nn.MaxPool2d):
    pass


Conv2d = Conv2d_deprecated
ConvTranspose2d = ConvTranspose2d_deprecated
Linear = Linear_deprecated
MaxPool2d = MaxPool2d_deprecated
