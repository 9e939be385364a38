"""`BaseModule`, which is mmcv 1.x's or mmengine's where one is installed, and else a plain one."""

import copy
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from torch import nn

from compat.mmcv._version import is_mmcv_1

__all__ = ["BaseModule"]


class BaseModule(nn.Module):
    """A module with the same state as mmengine's, so a pickled layer opens with or without it."""

    def __init__(self, init_cfg: Any = None) -> None:
        super().__init__()
        self._is_init = False
        self.init_cfg = copy.deepcopy(init_cfg)

    @property
    def is_init(self) -> bool:
        """Whether the weights have been initialised."""
        return self._is_init


if not TYPE_CHECKING:
    # mmcv 1.x needs torchvision for this, and does not bring it.
    with suppress(ModuleNotFoundError):
        BaseModule = import_module("mmcv.runner" if is_mmcv_1() else "mmengine.model").BaseModule
