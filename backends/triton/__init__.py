"""Our kernels for NVIDIA GPUs. Only `_jit` imports Triton, and it loads on first use."""

from compat.backends import Backend
from compat.backends.triton._probe import INTERPRETED, probe

backend = Backend(
    "triton",
    devices=["cuda"],
    forced_devices=("cpu",) if INTERPRETED else (),
    probe=probe,
    priority=200,
)
