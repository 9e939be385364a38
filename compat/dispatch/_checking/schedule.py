"""Decides when a kind of call is checked again, and keeps what the checks have found."""

from collections.abc import Sequence
from operator import gt

import torch

from compat._base.torch_private import is_in_backward, next_node_number, running_node_number

_GROWTH = 1.25
_FIRST_INTERVAL, _INTERVAL_GROWTH, _RETRY_GROWTH = 64, 8, 4
_MOST_UNDECIDED = 3
_MOST_REMEMBERED = 100


def _is_recomputed() -> bool:
    """Tell whether activation checkpointing is repeating a forward pass."""
    return torch.is_grad_enabled() and is_in_backward()


def _outgrow(sizes: Sequence[int], limits: Sequence[float]) -> bool:
    return not limits or any(map(gt, sizes, limits))


def _raised(limits: Sequence[float], sizes: Sequence[int]) -> list[float]:
    known = limits or [0] * len(sizes)
    return [max(limit, _GROWTH * size) for limit, size in zip(known, sizes, strict=True)]


class Record:
    """One kernel's history with one kind of call."""

    def __init__(self, variant: str) -> None:
        self.variant = variant
        self.fault = ""
        self.checks = 0
        self._calls = self._next_check = self._next_retry = 0
        self._interval, self._retry = _FIRST_INTERVAL, 1
        # The sizes up to which a check has passed, and up to which one has been tried.
        self._passed: list[float] = []
        self._tried: list[float] = []
        self._set_aside_at: int | None = None
        self._rerouted: set[tuple[int, ...]] | None = set()
        self._has_recomputed = self._has_run_forward = False

    def count_call(self) -> None:
        """Note one more call of this kind."""
        self._calls += 1
        self._has_run_forward = self._has_run_forward or not _is_recomputed()

    def is_never_decided(self) -> bool:
        """Tell whether the checks of this kind keep ending without a verdict."""
        return not self._passed and self.checks >= _MOST_UNDECIDED

    def is_due(self, sizes: Sequence[int]) -> bool:
        """Tell whether a call with these sizes is to be checked."""
        if _outgrow(sizes, self._passed):
            if _outgrow(sizes, self._tried):
                return True
            is_time = self._calls >= self._next_retry
        else:
            is_time = self._calls >= self._next_check
        # A recomputed call must go where its first run went. Under reentrant checkpointing that
        # run had no gradients, so it was of another kind, and saved nothing.
        return is_time and not (self._has_run_forward and _is_recomputed())

    def note_check(self, sizes: Sequence[int], decided: bool) -> None:
        """Plan the next check, after one that found no fault."""
        self.checks += 1
        self._tried = _raised(self._tried, sizes)
        if not decided:
            self._next_retry = self._calls + self._retry
            self._next_check = max(self._next_check, self._next_retry)
            self._retry *= _RETRY_GROWTH
            return
        self._passed = _raised(self._passed, sizes)
        if self._calls >= self._next_check:
            self._next_check = self._calls + self._interval
            self._interval *= _INTERVAL_GROWTH

    def set_aside(self, fault: str) -> None:
        """Have the kernel decline this kind of call from now on, for this reason."""
        self.fault = fault
        self.checks += 1
        if not is_in_backward():
            self._set_aside_at = next_node_number()

    def reason_to_decline(self, sizes: Sequence[int]) -> str:
        """Return the fault, unless checkpointing repeats a call from before it was found.

        Another kernel would save other tensors for backward, which checkpointing refuses.
        """
        if self._set_aside_at is None or _outgrow(sizes, self._tried):
            return self.fault
        if not _is_recomputed():
            self._remember(tuple(sizes))
            return self.fault
        self._has_recomputed = True
        node = running_node_number()
        ended_before = node is not None and node < self._set_aside_at
        # In a block that the finding cut in two, only the sizes tell the earlier calls apart.
        never_rerouted = self._rerouted is not None and tuple(sizes) not in self._rerouted
        return "" if ended_before or never_rerouted else self.fault

    def _remember(self, sizes: tuple[int, ...]) -> None:
        if self._rerouted is not None:
            self._rerouted.add(sizes)
            if self._has_recomputed or len(self._rerouted) > _MOST_REMEMBERED:
                self._rerouted = None  # The step of the finding is over.
