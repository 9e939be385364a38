"""Compares what a kernel gives with what the reference gives."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat.backends.geometry import Geometry

# TF32 and hf32 keep 10 bits of each factor.
_SHORT_FRACTION = 3e-3


class Tolerance(NamedTuple):
    """Our kernels may be off by one rounding, and `epsilons` of the working precision at the scale
    of the largest value. A vendor's, and any on an accelerator, may also use TF32 and round twice.
    """

    epsilons: float
    for_vendor: bool

    def relative_and_floor(self, dtype: torch.dtype, largest: float) -> tuple[float, float]:
        rounding = torch.finfo(dtype)
        share = self.epsilons * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        if self.for_vendor and dtype != torch.float64:
            share = _SHORT_FRACTION + 1.5 * rounding.eps
        return rounding.eps / 2, share * largest + rounding.smallest_normal * rounding.eps


def copied_to(device: torch.device | str, args: Sequence[Any]) -> tuple[Any, ...]:
    """A kernel's arguments on that device, with each tensor a new leaf."""

    def copy(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
        return value.to(device) if isinstance(value, Geometry) else value

    return tuple(map(copy, args))


def outputs_and_gradients(function: Callable[..., Any], args: Sequence[Any]) -> dict[str, Tensor]:
    """By name. The gradients that come in are the same on every call."""
    with torch.enable_grad():
        result = function(*args)
    outputs = tensors_among(result if isinstance(result, tuple) else (result,))
    results = {f"output {place}": output.detach() for place, output in outputs.items()}
    inputs = {place: arg for place, arg in tensors_among(args).items() if arg.requires_grad}
    carriers = [output for output in outputs.values() if output.requires_grad]
    if inputs and carriers:
        generator = torch.Generator().manual_seed(1)
        draws = [
            torch.randn(out.shape, generator=generator, device="cpu", dtype=torch.float32)
            for out in carriers
        ]
        # These values are exact in every float dtype.
        incoming = [
            draw.mul(8).round().div(8).to(out.dtype).to(out.device)
            for draw, out in zip(draws, carriers, strict=True)
        ]
        grads = torch.autograd.grad(carriers, list(inputs.values()), incoming)
        results |= {f"gradient {place}": grad for place, grad in zip(inputs, grads, strict=True)}
    return results


def results_of_two_calls(function: Callable[..., Any], args: Sequence[Any]) -> dict[str, Tensor]:
    """Inference and then training, which take other paths. The second reuses the first's tables."""
    with torch.no_grad():
        result = function(*args)
    outputs = tensors_among(result if isinstance(result, tuple) else (result,))
    first = {f"output {place} in inference": output for place, output in outputs.items()}
    return first | outputs_and_gradients(function, args)


def tensors_among(values: Sequence[Any]) -> dict[int, Tensor]:
    return {place: value for place, value in enumerate(values) if isinstance(value, Tensor)}


def differences(
    actual: dict[str, Tensor], expected: dict[str, Tensor], tolerance: Tolerance
) -> Iterator[str]:
    if actual.keys() != expected.keys():
        yield f"it gives {list(actual)}, and the reference {list(expected)}"
        return
    for name, value in actual.items():
        if fault := _difference(value.cpu(), expected[name], tolerance):
            yield f"{name}: {fault}"


def _difference(actual: Tensor, expected: Tensor, tolerance: Tolerance) -> str | None:
    if actual.shape != expected.shape:
        return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    if not (expected.is_floating_point() and actual.is_floating_point()):
        if actual.dtype != expected.dtype:
            return f"its dtype is {actual.dtype}, not {expected.dtype}"
        return None if torch.equal(actual, expected) else "its values differ"
    if expected.numel() == 0:
        return None
    expected = expected.double()
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    bounds = tolerance.relative_and_floor(actual.dtype, largest)
    close = torch.isclose(actual.double(), expected, *bounds, equal_nan=True)
    if close.all():
        return None
    error = float((actual.double() - expected)[~close].abs().max())
    return f"{int((~close).sum())} values are off, by up to {error:.3g} at a scale of {largest:.3g}"
