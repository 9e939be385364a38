"""mmengine's `BaseModule` where it is installed, so that its weight initialisation reaches us."""

import copy
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from torch import nn

__all__ = ["BaseModule"]

if not TYPE_CHECKING and find_spec("mmengine") is not None:
    from mmengine.model import BaseModule
else:

    class BaseModule(nn.Module):
        """It has the same state, so a pickled layer opens with or without mmengine."""

        def __init__(self, init_cfg: Any = None) -> None:
            super().__init__()
            self._is_init = False
            self.init_cfg = copy.deepcopy(init_cfg)

        @property
        def is_init(self) -> bool:
            return self._is_init
