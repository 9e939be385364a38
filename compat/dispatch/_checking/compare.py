"""Compares what a kernel gives with what the reference gives."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.custom_ops import PLAIN_TENSORS
from compat._base.structure import Structure
from compat._base.torch_private import is_under_torch_func
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._contract import device_of
from compat.dispatch._registry import REFERENCE, backends, is_plugin

# Shares of the largest value. TF32 and hf32 keep 10 bits of each factor, which costs about 3e-4.
_SHORT_FRACTION = 3e-3
# Fast `exp` and `sin`, and atomics that add in any order, cost up to about 1e-5.
_FAST_ARITHMETIC = 5e-5
# Real sums are longer than the parity samples', and both sides of their comparison round.
REAL_CALL_EPSILONS = 800


class Tolerance(NamedTuple):
    """How far a right kernel's results may be from the reference's.

    Our CPU kernels may be off by one rounding, and `epsilons` of the working precision at the scale
    of the largest value. A vendor's, and any on an accelerator, may also use fast arithmetic and
    round more than once.
    """

    epsilons: float
    for_vendor: bool
    share: float | None = None  # Of the largest value, in place of all the rest.
    rounded_twice: bool = False  # The expected values were rounded to the same dtype.
    uses_tf32: bool = False
    coarsest_epsilon: float = 0  # Of the call's dtypes, any of which may hold a value on the way.

    def relative_and_floor(self, dtype: torch.dtype, largest: float) -> tuple[float, float]:
        """Return the relative and the absolute error allowed in a result of this size."""
        rounding = torch.finfo(dtype)
        share = self.epsilons * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        if self.for_vendor and dtype != torch.float64:
            share = _SHORT_FRACTION if self.uses_tf32 else share + _FAST_ARITHMETIC
            share += 2 * max(rounding.eps, self.coarsest_epsilon)
        if self.share is not None:
            share = self.share
        relative = rounding.eps if self.rounded_twice else rounding.eps / 2
        return relative, share * largest + rounding.smallest_normal * rounding.eps


def tolerance_for(op: str, backend: str, args: Sequence[Any], epsilons: float) -> Tolerance:
    """Return what a kernel may be off by on these arguments, which lie on its device."""
    kernel = bound_kernel(op, backend)
    uses_tf32 = kernel.uses_tf32 is not None and kernel.uses_tf32(*args)
    if device_of(args).type == "cpu" and kernel.needs is None and not uses_tf32:
        return Tolerance(epsilons, for_vendor=False)
    if kernel.uses_tf32 is None:
        # A plug-in may be older than the declaration, so it is trusted where an op has products.
        uses_tf32 = is_plugin(backend) and backends()[REFERENCE].kernels[op].uses_tf32 is not None
    dtypes = [arg.dtype if isinstance(arg, Tensor) else arg for arg in args]
    halves = [each for each in dtypes if each is torch.float16 or each is torch.bfloat16]
    coarsest = max((torch.finfo(each).eps for each in halves), default=0)
    return Tolerance(epsilons, True, uses_tf32=uses_tf32, coarsest_epsilon=coarsest)


class Difference(NamedTuple):
    """How one result differs. `max_error` is infinite where the two cannot be subtracted."""

    max_error: float
    detail: str


def copied_to(device: torch.device | str, args: Sequence[Any]) -> tuple[Any, ...]:
    """Copy a kernel's arguments to a device, with each tensor a new leaf."""

    def copy(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
        return value._copied_to(device) if isinstance(value, Structure) else value

    return tuple(map(copy, args))


def outputs_and_gradients(
    function: Callable[..., Any], args: Sequence[Any], allow_unused: bool = False
) -> dict[str, Tensor]:
    """Call `function`, and return its outputs and its inputs' gradients by name."""
    with torch.enable_grad():
        result = function(*args)
    outputs = named_outputs(result)
    results = {name: output.detach() for name, output in outputs.items()}
    inputs = {place: arg for place, arg in tensors_among(args).items() if arg.requires_grad}
    carriers = {name: output for name, output in outputs.items() if output.requires_grad}
    if inputs and carriers:
        incoming = [incoming_gradient(name, output) for name, output in carriers.items()]
        grads = torch.autograd.grad(
            [*carriers.values()], [*inputs.values()], incoming, materialize_grads=allow_unused
        )
        results |= {f"gradient {place}": grad for place, grad in zip(inputs, grads, strict=True)}
    return results


def results_of_two_calls(function: Callable[..., Any], args: Sequence[Any]) -> dict[str, Tensor]:
    """Return the results of a call in inference and then one in training, which differ in path."""
    with torch.no_grad():
        result = function(*args)
    first = {f"{name} in inference": output for name, output in named_outputs(result).items()}
    return first | outputs_and_gradients(function, args)


def named_outputs(result: Any) -> dict[str, Tensor]:
    """Return a kernel's tensors under the names "output 0", "output 1" and so on."""
    outputs = tensors_among(result if isinstance(result, tuple) else (result,))
    return {f"output {place}": output for place, output in outputs.items()}


def tensors_among(values: Sequence[Any]) -> dict[int, Tensor]:
    """Return the tensors among `values`, by their places."""
    return {place: value for place, value in enumerate(values) if isinstance(value, Tensor)}


def differences(
    actual: dict[str, Tensor], expected: dict[str, Tensor], tolerance: Tolerance
) -> Iterator[str]:
    """Yield a line for each result that is outside the tolerance."""
    return (found.detail for found in measured_differences(actual, expected, tolerance))


def measured_differences(
    actual: dict[str, Tensor], expected: dict[str, Tensor], tolerance: Tolerance
) -> Iterator[Difference]:
    """Yield a `Difference` for each result that is outside the tolerance."""
    if actual.keys() != expected.keys():
        yield Difference(math.inf, f"it gives {list(actual)}, and the reference {list(expected)}")
        return
    for name, value in actual.items():
        if found := _difference(value.cpu(), expected[name], tolerance):
            yield Difference(found.max_error, f"{name}: {found.detail}")


def _difference(actual: Tensor, expected: Tensor, tolerance: Tolerance) -> Difference | None:
    if actual.shape != expected.shape:
        shapes = f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
        return Difference(math.inf, shapes)
    if not (expected.is_floating_point() and actual.is_floating_point()):
        if actual.dtype != expected.dtype:
            return Difference(math.inf, f"its dtype is {actual.dtype}, not {expected.dtype}")
        if torch.equal(actual, expected):
            return None
        error = float((actual.double() - expected.double()).abs().max())
        return Difference(error, f"{int((actual != expected).sum())} of its integers differ")
    if expected.numel() == 0:
        return None
    dtype = actual.dtype
    wide = torch.float64 if torch.float64 in (dtype, expected.dtype) else torch.float32
    actual, expected = actual.to(wide), expected.to(wide)
    largest = float(expected.nan_to_num(0, 0, 0).abs_().max())
    relative, floor = tolerance.relative_and_floor(dtype, largest)
    errors = (actual - expected).abs_()
    if float(errors.max()) <= floor:  # This spares most large results several passes.
        return None
    wrong = ~torch.isclose(actual, expected, relative, floor, equal_nan=True)
    if not wrong.any():
        return None
    error = float(errors[wrong].nan_to_num(math.inf, math.inf).max())
    detail = f"{int(wrong.sum())} values are off, by up to {error:.3g} at a scale of {largest:.3g}"
    return Difference(error, detail)


def findings(args: Sequence[Any]) -> dict[str, Tensor]:
    """Return the results that a kernel may have put into its arguments, by name."""
    structures = [arg for arg in args if isinstance(arg, Structure)]
    return {name: found for each in structures for name, found in each._findings().items()}


def incoming_gradient(name: str, output: Tensor, gain: float = 1) -> Tensor:
    """Return a gradient for the output with this name, which is the same on every device.

    Its values are exact in every dtype, and none is 0. `gain` is a power of two that scales them.
    """
    generator = torch.Generator().manual_seed(sum(name.encode()))
    eighths = torch.randint(
        -8, 8, output.shape, generator=generator, dtype=torch.float32, device="cpu"
    )
    return eighths.add_(0.5).mul_(gain / 8).to(output.dtype).to(output.device)


def can_be_repeated(args: Sequence[Any]) -> bool:
    """Tell whether the values of a call's tensors can be had, to run the call again."""
    are_plain = all(type(tensor) in PLAIN_TENSORS for tensor in tensors_among(args).values())
    return are_plain and not is_under_torch_func()
