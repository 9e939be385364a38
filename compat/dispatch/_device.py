"""Finds the best device of this machine."""

from collections.abc import Iterator

import torch

from compat.dispatch._registry import backends


def device() -> torch.device:
    """Return the best device of this machine.

    That is an NPU if there is one, else a GPU, else a device that a plug-in takes, else the CPU.
    The result has no index, so it means the current device of its type.
    """
    # The NPU goes first, because mx_driving makes `torch.cuda` answer for it.
    if backends()["ascend"].available:
        return torch.device("npu")
    if torch.cuda.device_count() > 0 and torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device(next(filter(_is_present, _plugged_in()), "cpu"))


def _plugged_in() -> Iterator[str]:
    for backend in backends().values():
        others = [kind for kind in backend.devices or () if kind not in ("npu", "cuda", "cpu")]
        if others and backend.available:
            yield from others


def _is_present(device_type: str) -> bool:
    return hasattr(torch, device_type) and bool(getattr(torch, device_type).is_available())
