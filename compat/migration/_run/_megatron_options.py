"""Refuses by name the options of Megatron that would otherwise fail deep inside its own code."""

import os
import sys
from typing import Any, NoReturn

from compat.dispatch._device import device


def refuse_offloading_from_a_cpu(module: str) -> None:
    """Make the module's hybrid optimizer raise on a CPU, where it would find no weight to move."""
    optimizer = sys.modules[module].HybridDeviceOptimizer
    original = optimizer.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if device().type == "cpu":
            raise NotImplementedError(
                "compat runs this program on the CPU, so there is no GPU to offload an optimizer "
                "from; in Megatron, leave out optimizer_cpu_offload"
            )
        original(self, *args, **kwargs)

    optimizer.__init__ = __init__


def refuse_rotations_without_triton(module: str) -> None:
    """Make the module's fused functions raise where their Triton kernels cannot run."""
    names = vars(sys.modules[module])
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if not names.get("HAVE_TRITON", True) or (device().type == "cpu" and not is_interpreted):
        names.update({name: _refuse_rotation for name in names if name.startswith("fused_")})


def _refuse_rotation(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "compat does not replace the Triton kernels that rotate in Megatron's latent attention, "
        "and they cannot run here; leave out apply_rope_fusion"
    )
