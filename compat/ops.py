"""The short name of `compat.mmcv.ops`."""

import sys

import compat.mmcv.ops
from compat._aliases import alias_submodules
from compat.mmcv.ops import *  # noqa: F403

alias_submodules(__name__, lambda name: f"compat.mmcv.ops.{name}")
sys.modules[__name__] = compat.mmcv.ops
