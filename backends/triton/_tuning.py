"""Finds the quickest of a few ways to launch a kernel, once for each kind of call."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from compat._base.checking import is_in_a_check
from compat._base.devices import is_capturing
from compat.backends.triton._probe import INTERPRETED

_Choice = TypeVar("_Choice")

# A launch on fewer rows takes the host longer than the GPU. Every op's samples are this small.
_FEWEST_ROWS = 1024
_ROUNDS, _RUNS = 3, 4
_CLEAR_GAIN = 0.95  # Any less may be noise.

_chosen: dict[Hashable, Any] = {}


def run_tuned(
    run: Callable[[_Choice], Tensor],
    choices: Sequence[_Choice],
    kind: Hashable,
    rows: int,
    device: torch.device,
) -> Tensor:
    """Return `run` of the quickest choice. The first call of a kind times them, and so waits.

    Args:
        run: Returns a new tensor and writes to no other, since it may be called many times.
        choices: The first serves wherever nothing may be timed. Another can win only if its result
            has the same bits, so what the self-check finds of the first holds for it too.
        kind: Everything on which the choices and their times depend, but for the rows.
        rows: The size of the call. Sizes between two powers of 4 share their choice.
        device: Where it runs.
    """
    # The same bits on one input do not prove the same bits on all.
    if rows < _FEWEST_ROWS or torch.are_deterministic_algorithms_enabled():
        return run(choices[0])
    key = kind, (rows.bit_length() - 1) // 2, device
    if key not in _chosen:
        if INTERPRETED or is_in_a_check() or is_capturing(device):
            return run(choices[0])
        _chosen.setdefault(key, _quickest(run, choices, device))
    return run(_chosen[key])


def _quickest(
    run: Callable[[_Choice], Tensor], choices: Sequence[_Choice], device: torch.device
) -> _Choice:
    first, *others = choices
    expected = run(first).view(torch.uint8)  # These runs also compile, which must not be timed.
    alike = [each for each in others if torch.equal(run(each).view(torch.uint8), expected)]
    times = dict.fromkeys([first, *alike], torch.inf)
    for _ in range(_ROUNDS):  # They take turns, since a GPU's clock rises as it works.
        for choice in times:
            times[choice] = min(times[choice], _time_of(partial(run, choice), device))
    times[first] *= _CLEAR_GAIN
    return min(times, key=times.__getitem__)


def _time_of(run: Callable[[], object], device: torch.device) -> float:
    stream = torch.cuda.current_stream(device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record(stream)
    for _ in range(_RUNS):
        run()
    end.record(stream)
    end.synchronize()
    return float(start.elapsed_time(end))
