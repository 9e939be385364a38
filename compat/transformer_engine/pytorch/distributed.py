"""Activation checkpointing that repeats each layer's FP8 scales.

`CudaRNGStatesTracker` and `activation_recompute_forward` are not offered, and are placeholders.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

import torch.utils.checkpoint

from compat._ops.fp8 import History
from compat._ops.transformer.linear import Fp8Plan
from compat.transformer_engine._missing import missing_names, refuse
from compat.transformer_engine.pytorch._state import Context, Planner, plan_from_autocast, state

__all__ = ["checkpoint"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    distribute_saved_activations: bool = False,
    get_rng_state_tracker: Callable[[], Any] | None = None,
    tp_group: Any = None,
    use_reentrant: bool = True,
    **kwargs: Any,
) -> Any:
    """Call a function without keeping its activations, and call it again in backward.

    The second call has the FP8 recipe and scales of the first, though backward runs outside
    `autocast`. torch's own checkpointing loses them, and so gives wrong gradients under FP8.

    Args:
        function: The function or module to call.
        *args: Its positional arguments.
        distribute_saved_activations: Accepted and ignored.
        get_rng_state_tracker: It must be `None`.
        tp_group: Accepted and ignored.
        use_reentrant: Accepted and ignored, since torch's non-reentrant form always runs.
        **kwargs: Options of `torch.utils.checkpoint.checkpoint`, which hands the rest to
            `function`.

    Returns:
        What `function` returns.

    Raises:
        NotImplementedError: If `get_rng_state_tracker` is given.
    """
    if get_rng_state_tracker is not None:
        refuse("get_rng_state_tracker in checkpoint")
    plans: list[Fp8Plan | None] = []
    has_run = False
    contexts = state.contexts[-1:]

    def run(*inputs: Any, **keywords: Any) -> Any:
        nonlocal has_run
        planners = state.thread.planners
        outer = planners[-1] if planners else plan_from_autocast
        earlier = iter(plans)

        def record(histories: Sequence[History]) -> Fp8Plan | None:
            plan = outer(histories)
            if plan is None:
                plans.append(None)
            else:
                plans.append(plan._replace(input=plan.input.frozen(), weight=plan.weight.frozen()))
            return plan

        planner: Planner = (lambda _: next(earlier)) if has_run else record
        has_run = True
        with _using_planner(planner, contexts):
            return function(*inputs, **keywords)

    return torch.utils.checkpoint.checkpoint(run, *args, use_reentrant=False, **kwargs)


@contextmanager
def _using_planner(planner: Planner, contexts: list[Context]) -> Iterator[None]:
    """Let `planner` choose the layers' FP8 plans inside the block, under copies of `contexts`.

    The checkpointed function may ask whether FP8 is on, and must hear the same both times.
    """
    copies = [copy(context) for context in contexts]
    state.contexts.extend(copies)
    state.thread.planners.append(planner)
    try:
        yield
    finally:
        state.thread.planners.pop()
        for context in copies:
            with suppress(ValueError):  # `reset` may have emptied the list.
                state.contexts.remove(context)


__getattr__ = missing_names(__name__, "CudaRNGStatesTracker activation_recompute_forward")
