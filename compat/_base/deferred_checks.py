"""Checks that run on the device, and whose errors a later call raises.

To read a verdict would wait for the device, which a CUDA graph forbids, and a device-side assert
would end the CUDA context. So each check has a fixed message and a word of pinned host memory,
which the device sets on a fault, on every replay of a graph too. The host reads the words when it
next comes by. The call that had the fault stays in bounds, and gives NaN where the fault reached.
"""

import atexit
import ctypes
import os
import threading
from concurrent.futures import Future

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.devices import is_capturing
from compat._base.exporting import is_exporting_to_onnx

# Elsewhere a check reads its verdict at once.
DEVICE_TYPES = {"cuda"}

_MOST_CHECKS = 64
# A check's row of 16 bytes has a word that kernels store to, and one that its flag is copied to.
# They are apart, since the copy of a clear flag would wipe out a kernel's store.
_ROW, _STORED, _COPIED = 4, 0, 1

_lock = threading.RLock()


class DeferredError(ValueError):
    """The fault of an earlier call, which must reach the user whoever comes upon it."""


class _Board:
    """One device's words, and the flags on the device that plain torch gathers faults in."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.process = device, os.getpid()
        self.words = torch.zeros(
            _MOST_CHECKS, _ROW, dtype=torch.int32, device="cpu", pin_memory=device.type == "cuda"
        )
        self.flags = torch.zeros(_MOST_CHECKS, dtype=torch.int32, device=device)
        self.memory = (ctypes.c_char * self.words.nbytes).from_address(self.words.data_ptr())
        self.clear = self.memory.raw
        self.free = [
            _Check(row[_STORED], row[_COPIED], flag)
            for row, flag in zip(self.words, self.flags, strict=True)
        ]
        self.checks: dict[str, _Check] = {}
        self.wait()

    def check(self, message: str) -> "_Check":
        if message not in self.checks:
            with _lock:
                if message not in self.checks:
                    self.checks[message] = self.free.pop()
        return self.checks[message]

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def poll(self) -> None:
        if self.memory.raw == self.clear or is_capturing(self.device):
            return
        with _lock:
            # Work in flight could set the words again, and one fault would then be raised twice.
            self.wait()
            found = [message for message, check in self.checks.items() if check.failed()]
            self.flags.zero_()
            self.wait()
            self.words.zero_()
        if found:
            raise DeferredError(
                f"{'; '.join(found)}. This comes from an earlier call on {self.device}, "
                "whose results are NaN where the fault reached them, or empty if it was a search"
            )


class _Check:
    def __init__(self, stored: Tensor, copied: Tensor, flag: Tensor) -> None:
        self.stored, self.copied, self.flag = stored, copied, flag

    def failed(self) -> bool:
        return bool(self.stored.item() or self.copied.item())


_boards: dict[torch.device, _Board] = {}


def defers(tensor: Tensor) -> bool:
    """Tell whether checks on this tensor's device leave their errors to a later call."""
    return tensor.device.type in DEVICE_TYPES and not is_exporting_to_onnx()


def fault_word(message: str, device: torch.device) -> Tensor:
    """Return the int32 to which a kernel stores 1 on this fault. Earlier faults are raised first.

    Call it inside a `library_op`, so that a compiled program does too.
    """
    return _polled_board(device).check(message).stored


@library_op("flag_invalid", fake=lambda valid: torch.logical_not(valid))
def flag_invalid(valid: Tensor, message: str) -> Tensor:
    """Negate `valid`, and have a later call raise `message` if any of it is false.

    Earlier faults are raised first. Use the result, or a compiler will drop the check.
    """
    check = _polled_board(valid.device).check(message)
    invalid = torch.logical_not(valid)
    check.flag.bitwise_or_(invalid.any())
    check.copied.copy_(check.flag, non_blocking=True)
    return invalid


def poll(device: torch.device) -> None:
    """Raise the faults that a device has found so far. Without any, this does not wait."""
    if device in _boards:
        _boards[device].poll()


@atexit.register
def wait_and_poll() -> None:
    """Wait for each device that has run a check, and raise its faults."""
    for board in list(_boards.values()):
        if board.process == os.getpid():  # A forked child has no access to pinned memory.
            board.wait()
            board.poll()


def _polled_board(device: torch.device) -> _Board:
    if device not in _boards:
        if is_capturing(device):
            raise RuntimeError("run the model once before capturing it in a CUDA graph")
        with _lock:
            if device not in _boards:
                _boards[device] = _new_board(device)
    board = _boards[device]
    board.poll()
    return board


def _new_board(device: torch.device) -> _Board:
    """Build a board on a new thread, which has no inference mode and no compiled graph's pool."""
    outcome: Future[_Board] = Future()

    def build() -> None:
        try:
            outcome.set_result(_Board(device))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=build, name="compat checks").start()
    return outcome.result()
