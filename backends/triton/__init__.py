"""Our kernels for NVIDIA GPUs. Only `_jit` imports Triton, and it loads on first use."""

import torch

from compat.backends import Backend
from compat.backends.triton._probe import INTERPRETED, probe

backend = Backend(
    "triton",
    devices=["cuda"],
    forced_devices=("cpu",) if INTERPRETED else (),
    probe=probe,
    priority=200,
    dtypes=[torch.float16, torch.bfloat16, torch.float32],
    tested="interpreted on a CPU, and compiled for sm_80 and sm_90; never run on a GPU",
)
