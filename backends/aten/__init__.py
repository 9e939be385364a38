"""The fused GPU kernels that come with torch, arranged to do more than its public functions."""

import torch

from compat.backends import Backend


def _probe() -> str | None:
    return None if torch.version.cuda else "this torch was not built for CUDA"


backend = Backend(
    "aten",
    devices=["cuda"],
    probe=_probe,
    priority=150,
    tested="held to torch's schemas over stand-ins; never run on a GPU",
)
