"""Compares a backend's kernel with the float64 reference on one of its op's samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from compat.dispatch import Draw, Op, use_backend


@dataclass(frozen=True)
class Case:
    op: Op[Any]
    sample: str
    backend: str
    dtype: torch.dtype
    device: str = "cpu"
    seed: int = 0

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.op.name}-{self.sample}-{self.backend}-{dtype}"


def run(case: Case, *, widen: bool = False) -> dict[str, Tensor]:
    """The sample's outputs and input gradients, by name."""
    draw = Draw(case.dtype, case.device, seed=case.seed, widen=widen)
    with use_backend(case.backend), torch.enable_grad():
        args = case.op.samples[case.sample](draw)
        result = case.op.function(*args)
        outputs = _tensors(result if isinstance(result, tuple) else (result,))
        results = {f"output {place}": output.detach() for place, output in outputs.items()}
        inputs = {place: arg for place, arg in _tensors(args).items() if arg.requires_grad}
        if inputs:
            carriers = [output for output in outputs.values() if output.requires_grad]
            # These values are exact in every float dtype, so both runs get the same ones.
            incoming = [draw.raw_normal(*out.shape).mul(8).round().div(8) for out in carriers]
            incoming = [grad.to(out) for grad, out in zip(incoming, carriers, strict=True)]
            grads = torch.autograd.grad(carriers, list(inputs.values()), incoming)
            results |= {f"gradient {place}": g for place, g in zip(inputs, grads, strict=True)}
    return results


def mismatches(case: Case) -> Iterator[str]:
    """A line for each output or gradient that is outside the op's tolerance."""
    actual = run(case)
    expected = run(Case(case.op, case.sample, "reference", case.dtype, seed=case.seed), widen=True)
    if actual.keys() != expected.keys():
        yield f"it gives {list(actual)}, and the reference {list(expected)}"
        return
    for name, value in actual.items():
        if fault := _difference(value.cpu(), expected[name], case.op.tolerance):
            yield f"{name}: {fault}"


def _tensors(values: tuple[Any, ...]) -> dict[int, Tensor]:
    return {place: value for place, value in enumerate(values) if isinstance(value, Tensor)}


def _difference(actual: Tensor, expected: Tensor, tolerance: float) -> str | None:
    if actual.shape != expected.shape:
        return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    if not expected.is_floating_point():
        if actual.dtype != expected.dtype:
            return f"its dtype is {actual.dtype}, not {expected.dtype}"
        return None if torch.equal(actual, expected) else "its values differ"
    if expected.numel() == 0:
        return None
    expected = expected.double()
    rounding = torch.finfo(actual.dtype)
    working = torch.finfo(torch.promote_types(actual.dtype, torch.float32))
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    floor = tolerance * working.eps * largest + rounding.smallest_normal * rounding.eps
    close = torch.isclose(actual.double(), expected, rounding.eps / 2, floor, equal_nan=True)
    if close.all():
        return None
    error = float((actual.double() - expected)[~close].abs().max())
    return f"{int((~close).sum())} values are off, by up to {error:.3g} at a scale of {largest:.3g}"
