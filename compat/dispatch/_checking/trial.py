"""One check: runs a kernel on a call's own inputs, and a trusted kernel beside it."""

import logging
import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.arguments import by_name
from compat._base.checking import rounds_positions
from compat._base.deferred_checks import DeferredError, poll
from compat._base.structure import Structure
from compat.dispatch._bound_kernel import BoundKernel, bound_kernel
from compat.dispatch._checking import host, judging, parts
from compat.dispatch._checking.compare import incoming_gradient, tensors_among, tolerance_for
from compat.dispatch._checking.health import require_alive
from compat.dispatch._checking.judging import Results
from compat.dispatch._checking.shaking import shaken
from compat.dispatch._contract import contract_of, device_of
from compat.dispatch._definition import Definition
from compat.dispatch._registry import backends

_WILD = 2.0**60  # The square of a larger number is no float32.
_ENOUGH_TO_UNTIE = 2**-10
_MOST_ON_AN_EDGE = 0.01
_LEAST_GAIN = 2**-10  # With less, the incoming gradients would be subnormal in float16.

_log = logging.getLogger("compat")


class Outcome(Enum):
    """The end of a check that found no fault."""

    PASSED = auto()
    UNDECIDED = auto()
    TOO_LARGE = auto()


def _own_arguments(args: Sequence[Any], trains: bool) -> tuple[Any, ...]:
    """Return the same memory and layouts, without the user's graph, hooks and kernels' tables."""

    def own(arg: Any) -> Any:
        if isinstance(arg, Structure):
            return arg._copied_for_a_check()
        if not isinstance(arg, Tensor):
            # A function averages over other processes, which would not answer twice.
            return Tensor.clone if callable(arg) else arg
        values = arg.detach().clone() if trains and arg.is_inference() else arg.detach()
        values = _tamed(values) if values.is_floating_point() and values.numel() else values
        return values.requires_grad_() if trains and arg.requires_grad else values

    return tuple(map(own, args))


def _tamed(values: Tensor) -> Tensor:
    """Put 0 for NaN and the like, since what becomes of those is a vendor's to choose."""
    limit = min(_WILD, torch.finfo(values.dtype).max)
    if float(values.amax()) <= limit and float(values.amin()) >= -limit:
        return values
    return torch.where(values.abs() <= limit, values, 0)


def check(
    op: Definition, backend: str, args: Sequence[Any], trains: bool, seed: int
) -> Outcome | str:
    """Return what is wrong with the backend's kernel on these arguments, or else the outcome."""
    device = device_of(args)
    try:
        args = op.with_whole_samples(op.out_of_place(op.without_chance(args)))
        args = _own_arguments(args, trains)
        with torch.set_grad_enabled(trains):
            found = _judge(op, backend, args, seed)
    except DeferredError:
        raise  # It is about the user's indices, and would not be raised again.
    except _KernelError as failure:
        # A variable here that held the cause would form a cycle, and keep the kernel's memory.
        return _after_the_kernels_error(op, args, failure.__cause__)
    except (RuntimeError, MemoryError, ValueError, IndexError) as error:
        # The host refuses the input, or the check's own copies find no memory.
        require_alive(device, error)
        _log.info("a check of %s could not finish: %s", op.name, repr(error))
        return Outcome.UNDECIDED
    if found is not Outcome.PASSED:
        require_alive(device)
    return found


class _KernelError(Exception):
    """Marks an error, its cause, as the checked kernel's own."""


def _blaming_the_kernel(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except DeferredError:
        raise
    except Exception as error:
        raise _KernelError from error


def _after_the_kernels_error(
    op: Definition, args: Sequence[Any], error: BaseException | None
) -> Outcome | str:
    require_alive(device_of(args), error)
    if isinstance(error, torch.OutOfMemoryError) or _is_refused_on_the_host(op, args):
        return Outcome.UNDECIDED
    return f"{type(error).__name__}: {error}"


def _is_refused_on_the_host(op: Definition, args: Sequence[Any]) -> bool:
    """Tell whether the host refuses the input too. The user's own call will then say why."""
    if sum(tensor.numel() for tensor in tensors_among(args).values()) > parts.VALUES:
        return False
    try:
        with torch.no_grad():
            host.run_trusted(op.name, *host.arguments_on_host(args, parts.Whole(0)))
    except (ValueError, IndexError):
        return True
    return False


def _precision(op: Definition, backend: str, args: Sequence[Any]) -> judging.Precision:
    precision = judging.precision_of(args, tolerance_for(op.name, backend, args, 0).uses_tf32)
    rounds = rounds_positions.get(backends()[backend].kernels[op.name].run)
    if rounds is not None and rounds(*args):
        return precision._replace(rounding_of_positions=precision.rounding)
    return precision


def _judge(
    op: Definition,
    backend: str,
    args: Sequence[Any],
    seed: int,
    may_untie: bool = True,
    gain: float = 1,
) -> Outcome | str:
    """Compare the kernel with the host, as `check` does. `gain` scales the incoming gradients."""
    kernel = bound_kernel(op.name, backend)
    part, runs = _on_the_device(op, kernel, args, seed, gain)
    if not runs:
        return Outcome.TOO_LARGE
    on_host = host.arguments_on_host(args, part)
    expected = _on_the_host(op, part, on_host, gain)
    precision = _precision(op, backend, args)
    gaps: dict[str, judging.Gap] = {}
    for actual in runs:
        if misfit := judging.misfit(actual, expected, args):
            return misfit
        shared = {name: actual[name] for name in expected}
        gaps = judging.gaps_between(shared, expected, precision) | gaps
    if not gaps:
        # Any kernel can turn zeros into zeros.
        says_something = any(value.any() for name, value in expected.items() if "output " in name)
        return Outcome.PASSED if says_something else Outcome.UNDECIDED
    if judging.share_of_safe_range(actual, expected, "output") > 1:
        return Outcome.UNDECIDED
    if (excess := judging.share_of_safe_range(actual, expected, "gradient")) > 1:
        # A weight's gradient sums over all rows, so it may be this large in every call.
        if gain < 1 or excess * _LEAST_GAIN > 1:
            return Outcome.UNDECIDED
        return _judge(op, backend, args, seed, may_untie, 2.0 ** -math.ceil(math.log2(excess)))
    if _is_a_close_call(op, actual, expected, on_host):
        return Outcome.UNDECIDED

    def run_shaken(shake: int, sign: int) -> Results:
        amounts = sign * precision.rounding, sign * precision.rounding_of_positions
        return _on_the_host(op, part, shaken(op, on_host, *amounts, shake), gain)

    left = judging.left_after_shaking(gaps, run_shaken)
    if not left:
        is_rare = all(gap.share_of_values_off() <= _MOST_ON_AN_EDGE for gap in gaps.values())
        return Outcome.PASSED if is_rare else Outcome.UNDECIDED
    if may_untie and (untied := _untied(op, args, left, seed)):
        if kernel.refusal(*untied):
            return Outcome.UNDECIDED
        if isinstance(second := _judge(op, backend, untied, seed, may_untie=False), Outcome):
            return second
    name, gap = next(iter(left.items()))
    return f"{_for_a_person(op, name)}: {gap.description()}"


def _is_a_close_call(
    op: Definition, actual: Results, expected: Results, args: Sequence[Any]
) -> bool:
    """Tell whether the two results part at a choice that one rounding could change."""
    if op.form.close_call is None:
        return False
    is_close = by_name(op.form.close_call, ("actual", "expected", *contract_of(op.name).names))
    return is_close(actual["output 0"], expected["output 0"], *args)


def _for_a_person(op: Definition, result: str) -> str:
    what, _, place = result.partition(" ")
    return (
        f"the gradient of {contract_of(op.name).names[int(place)]}"
        if what == "gradient"
        else result
    )


def _untied(
    op: Definition, args: Sequence[Any], gaps: dict[str, judging.Gap], seed: int
) -> tuple[Any, ...]:
    """Return arguments without ties, if ties could be the cause of these gaps."""
    if op.form.settle is not None:
        return op.form.settle(*args)
    are_open = all("gradient" in name or not gap.is_float for name, gap in gaps.items())
    # The moved arguments are in float32, where a fault of 16 bits would not show.
    if op.form.picks and are_open and any(gap.has_jumped() for gap in gaps.values()):
        return shaken(op, args, _ENOUGH_TO_UNTIE, _ENOUGH_TO_UNTIE, seed)
    return ()


def _on_the_device(
    op: Definition, kernel: BoundKernel, args: Sequence[Any], seed: int, gain: float
) -> tuple[parts.Whole, list[Results]]:
    """Return the part to compare, and its results in each run. A part too large has none."""
    run = partial(_blaming_the_kernel, kernel.run, *args)
    result = run()
    if op.form.choose_part is not None:
        choose = by_name(op.form.choose_part, ("result", "seed", *contract_of(op.name).names))
        part = choose(result, seed, *args)
    else:
        part = parts.choose_places(op, args, result, seed)
    if part.budgets > parts.MOST_BUDGETS:
        return part, []
    runs = [_blaming_the_kernel(_results, result, args, part, gain, True)]
    if any(isinstance(arg, Structure) and arg._KEEPS_WORK for arg in args):
        del result
        runs.append(_blaming_the_kernel(_results, run(), args, part, gain, True))
    poll(device_of(args))
    return part, runs


def _on_the_host(op: Definition, part: parts.Whole, args: Sequence[Any], gain: float) -> Results:
    return _results(host.run_trusted(op.name, *args), args, part, gain, False)


def _results(
    result: Any, args: Sequence[Any], part: parts.Whole, gain: float, is_whole: bool
) -> Results:
    """Return the part's outputs and gradients, on the host."""
    outputs = part.of_outputs(result, args, is_whole)
    results = {name: output.detach().cpu() for name, output in outputs.items()}
    inputs = {place: arg for place, arg in tensors_among(args).items() if arg.requires_grad}
    carriers = {name: output for name, output in outputs.items() if output.requires_grad}
    if inputs and carriers:
        incoming = [incoming_gradient(name, output, gain) for name, output in carriers.items()]
        grads = torch.autograd.grad(
            [*carriers.values()], [*inputs.values()], incoming, materialize_grads=True
        )
        for place, grad in zip(inputs, grads, strict=True):
            results[f"gradient {place}"] = (part.of_input(place, grad) if is_whole else grad).cpu()
    return results
