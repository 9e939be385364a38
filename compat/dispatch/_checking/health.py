"""Tells whether a device still computes. After one error, torch_npu may drop every later op."""

from itertools import count

import torch

from compat.dispatch._errors import BackendError

# Each test has numbers of its own, so that memory left by an earlier one cannot pass it.
_offsets = count(1)


def require_alive(device: torch.device, cause: BaseException | None = None) -> None:
    """Raise `BackendError` unless the device gets a small sum right. This waits for the device."""
    numbers = torch.arange(8, dtype=torch.float32, device="cpu") + next(_offsets) % 2**20
    message = f"{device} no longer computes, so no later result is valid; restart the program"
    if cause is not None:
        message += f". Its error was {type(cause).__name__}: {cause}"
    try:
        doubled = numbers.to(device).mul(2).cpu()
    except Exception as error:
        raise BackendError(message) from cause or error
    if not torch.equal(doubled, 2 * numbers):
        raise BackendError(message) from cause
