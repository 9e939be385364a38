"""Keeps a weight's FP8 bytes from one microbatch to the next."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from compat._base.torch_private import write_count
from compat._ops.fp8.quantize import Quantized
from compat._ops.fp8.scaling import BothWays, FixedScaling, Scaling


@dataclass(eq=False)
class KeptWeight:
    """A weight's quantised `forms`, the frozen `scaling` that gave them, and what it was then."""

    stamp: Hashable = None
    scaling: Scaling | None = None
    forms: BothWays = (None, None)


@dataclass(frozen=True)
class KeepingScaling(Scaling):
    """Quantises a weight as `inner` does, but only if `kept` does not have it yet.

    It quantises again under another kind of scaling, after an optimizer's step, and once torch has
    seen one of the `parameters` that form the weight change.
    """

    format: torch.dtype
    inner: Scaling
    kept: KeptWeight
    parameters: Sequence[Tensor]

    def quantize(self, matrix: Tensor) -> Quantized:
        return self.inner.quantize(matrix)

    def both_ways(self, matrix: Tensor, plain: bool, transposed: bool) -> BothWays:
        kept, frozen = self.kept, self.inner.frozen()
        stamp = stamp_of(frozen, self.parameters)
        if kept.scaling is None or stamp != kept.stamp:
            kept.forms = self.inner.both_ways(matrix, True, transposed)
            kept.stamp, kept.scaling = stamp, frozen
        else:
            self.inner.sit_out(matrix.device)
            if transposed and kept.forms[1] is None:
                kept.forms = kept.scaling.both_ways(matrix, True, True)
        return kept.forms[0], kept.forms[1] if transposed else None


def stamp_of(frozen: Scaling, parameters: Sequence[Tensor]) -> Hashable:
    """Return what must stay the same for a weight that was kept under this scaling to be used."""
    # A delayed scale moves on after each microbatch, and the bytes keep theirs.
    kind = frozen.format if isinstance(frozen, FixedScaling) else frozen
    return kind, _optimizer_steps().count, *map(_stamp, parameters)


class _Steps:
    """Counts all optimizers' steps, since torch sees no write by a fused one or through `.data`."""

    count = 0

    def note(self, *_: object) -> None:
        self.count += 1


@cache
def _optimizer_steps() -> _Steps:
    steps = _Steps()
    register_optimizer_step_post_hook(steps.note)
    return steps


def _stamp(parameter: Tensor) -> Hashable:
    writes = 0 if parameter.is_inference() else write_count(parameter)
    return parameter.device, parameter.data_ptr(), parameter.shape, writes
