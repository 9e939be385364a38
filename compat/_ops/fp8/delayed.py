"""Delayed scaling: a matrix is quantised with a scale chosen from its earlier values."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from compat._base.torch_private import after_backward
from compat._ops.fp8.cast import Cast, cast_if_fused
from compat._ops.fp8.quantize import Quantized, quantize
from compat._ops.fp8.scaling import FixedScaling, Scaling, WholeScaling
from compat._ops.transformer.collectives import maximum_over
from compat.backends._shared.fp8.formats import FP8_FORMATS, fitted_scale


def _floats(values: Any) -> Tensor:
    with torch.inference_mode(False):  # Autograd may have to save it later.
        return torch.tensor(values, dtype=torch.float32, device="cpu")


def _raised(pending: Tensor, largest: Tensor) -> Tensor:
    # A NaN would hold the scale still for as long as it stayed in the history.
    return pending.maximum(largest.nan_to_num(0, torch.inf))


@dataclass(eq=False)
class History:
    """One matrix's scale, its past amaxes, oldest first, and its amax since the last update.

    The tensors are replaced and never changed, so what a forward pass saved stays valid.
    """

    scale: Tensor = field(default_factory=lambda: _floats(1))
    amaxes: Tensor = field(default_factory=lambda: _floats([]))
    pending: Tensor = field(default_factory=lambda: _floats(0))
    # The latest amax, which has yet to join `pending`. An update joins all histories' at once.
    latest: Tensor | None = None

    def settled(self) -> "History":
        """Have the latest amax join the pending one, and return this history."""
        if self.latest is not None:
            self.pending, self.latest = _raised(self.pending, self.latest), None
        return self

    def is_new(self) -> bool:
        """Tell whether nothing has been recorded yet."""
        return len(self.amaxes) == 0 and self.settled().pending.item() == 0

    def to_numbers(self) -> list[float]:
        """Return the scale, the pending amax and the past amaxes, as one list."""
        return [self.scale.item(), self.settled().pending.item(), *self.amaxes.tolist()]

    @classmethod
    def from_numbers(cls, numbers: list[float]) -> "History":
        """Return the history that `to_numbers` described, on the CPU."""
        scale, pending, *amaxes = map(float, numbers)
        return cls(_floats(scale), _floats(amaxes), _floats(pending))

    def move_to(self, device: torch.device) -> None:
        """Move the tensors to `device`, unless they are there."""
        if self.scale.device != device:
            self.settled()
            with torch.inference_mode(False):
                self.scale, self.amaxes, self.pending = (
                    tensor.to(device) for tensor in (self.scale, self.amaxes, self.pending)
                )


def as_tables(histories: Sequence[History], length: int) -> tuple[Tensor, Tensor]:
    """Return the scales as `[histories]`, and the amaxes as `[length, histories]`.

    Row 0 has the pending amaxes. The past ones that the next update will still see follow, oldest
    first.
    """
    device = histories[0].scale.device
    scales = torch.stack([history.scale.to(device) for history in histories])
    pending = torch.stack([history.settled().pending.to(device) for history in histories])
    past = torch.stack([_resized(history.amaxes, length).to(device) for history in histories], 1)
    return scales, torch.cat([pending[None], past[1:]])


def from_tables(scales: Tensor, amaxes: Tensor) -> list[History]:
    """Return the histories that `as_tables` described, on the CPU."""
    columns = zip(scales.tolist(), amaxes.T.tolist(), strict=True)
    return [History.from_numbers([scale, pending, 0, *past]) for scale, (pending, *past) in columns]


@dataclass(frozen=True)
class DelayedRule:
    """Says how amaxes become a scale. The callables take Transformer Engine's arguments."""

    margin: float
    length: int
    choose_amax: str | Callable[[Tensor], Tensor]
    compute_scale: Callable[[Tensor, Tensor, float], Tensor] | None
    reduce: bool
    group: Any


class UpdateQueue:
    """The histories that have recorded an amax. Those that share a rule are updated together."""

    def __init__(self) -> None:
        self._waiting: dict[History, tuple[DelayedRule, torch.dtype]] = {}

    def add(self, history: History, rule: DelayedRule, fp8: torch.dtype) -> None:
        """Queue a history for the next update, under this rule and for this format."""
        self._waiting[history] = rule, fp8

    def clear(self) -> None:
        """Empty the queue. The amaxes stay pending, and join their histories' next update."""
        self._waiting = {}

    def update(self) -> None:
        """Move each queued history's pending amax into its past, and choose its new scale."""
        waiting, self._waiting = self._waiting, {}
        batches = defaultdict(list)
        for history, settings in list(waiting.items()):  # Another thread may be adding.
            batches[(*settings, history.scale.device)].append(history)
        with torch.inference_mode(False), torch.no_grad():
            for (rule, fp8, _), histories in batches.items():
                _update(histories, rule, fp8)


def _update(histories: list[History], rule: DelayedRule, fp8: torch.dtype) -> None:
    latest = [
        history.pending if history.latest is None else history.latest for history in histories
    ]
    newest = _raised(torch.stack([history.pending for history in histories]), torch.stack(latest))
    if rule.reduce:
        newest = maximum_over(newest, rule.group)
    past = torch.stack([_resized(history.amaxes, rule.length) for history in histories])
    amaxes = torch.cat([past[:, 1:], newest[:, None]], 1)
    if callable(rule.choose_amax):
        chosen = rule.choose_amax(amaxes.roll(1, 1).T)  # It expects the newest in row 0.
    else:
        chosen = amaxes.amax(1) if rule.choose_amax == "max" else newest
    scales = torch.stack([history.scale for history in histories])
    if rule.compute_scale is None:
        scales = fitted_scale(chosen.float(), scales, fp8, rule.margin)
    else:
        scales = rule.compute_scale(chosen, scales, FP8_FORMATS[fp8].largest).float()
    nothing = newest.new_zeros(())
    for history, scale, row in zip(histories, scales.expand(len(histories)), amaxes, strict=True):
        history.scale, history.amaxes, history.pending = scale, row, nothing
        history.latest = None


def _resized(amaxes: Tensor, length: int) -> Tensor:
    if len(amaxes) >= length:
        return amaxes[-length:]
    return torch.cat([amaxes.new_zeros(length - len(amaxes)), amaxes])


@dataclass(frozen=True)
class DelayedScaling(WholeScaling):
    """Scales a matrix by its history's scale, and records its amax for later scales.

    If it is used `in_backward`, the queue is updated when that backward pass ends.
    """

    format: torch.dtype
    history: History
    rule: DelayedRule
    queue: UpdateQueue
    in_backward: bool = False

    def quantize(self, matrix: Tensor) -> Quantized:
        self.history.move_to(matrix.device)
        data, largest = quantize(matrix, self.history.scale, self.format)
        self.record(largest)
        return Quantized(data, self.history.scale, self.format)

    def _fused(self, matrix: Tensor, transposed: bool) -> Cast | None:
        self.history.move_to(matrix.device)
        fused = cast_if_fused(matrix, self.history.scale, self.format, False, transposed)
        if fused:
            self.record(fused.largest)
        return fused

    def record(self, largest: Tensor) -> None:
        """Raise the history's pending amax to `largest`, and queue the history's update."""
        self.history.move_to(largest.device)
        self.history.settled().latest = largest
        self.sit_out(largest.device)

    def sit_out(self, device: torch.device) -> None:
        # Every rank must queue the same histories, whether or not it has quantised.
        self.history.move_to(device)
        self.queue.add(self.history, self.rule, self.format)
        if self.in_backward:
            after_backward(self.queue.update)

    def frozen(self) -> Scaling:
        return FixedScaling(self.format, self.history.scale)


def record_together(scalings: Sequence[DelayedScaling], largest: Tensor) -> None:
    """Do each scaling's `record` with its entry of `largest`, in calls that do not grow in number.

    They must share a queue.
    """
    for scaling in scalings:
        scaling.history.move_to(largest.device)
    pending = torch.stack([scaling.history.pending for scaling in scalings])
    raised = _raised(pending, largest)
    for scaling, value in zip(scalings, raised.unbind(), strict=True):
        scaling.history.pending = value
        scaling.queue.add(scaling.history, scaling.rule, scaling.format)
    if scalings[0].in_backward:
        after_backward(scalings[0].queue.update)
