"""The short name of `compat.mmcv.ops`."""

import sys

import compat.mmcv.ops
from compat._base.aliases import alias_submodules, share_loaded
from compat.mmcv.ops import *  # noqa: F403

alias_submodules(__name__, lambda name: f"compat.mmcv.ops.{name}")
share_loaded(__name__, "compat.mmcv.ops")
sys.modules[__name__] = compat.mmcv.ops
