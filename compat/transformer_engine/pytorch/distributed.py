"""Activation checkpointing that repeats each layer's FP8 scales, and its random numbers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from typing import Any

import torch.utils.checkpoint

from compat._ops.fp8 import History
from compat._ops.transformer.linear import Fp8Plan
from compat.transformer_engine.pytorch._random import (
    CudaRNGStatesTracker,
    copy_of_states,
    get_all_rng_states,
    rewound,
    set_all_rng_states,
)
from compat.transformer_engine.pytorch._state import (
    Context,
    Planner,
    frozen,
    plan_from_autocast,
    state,
)
from compat.transformer_engine.pytorch.quantization import FP8GlobalStateManager

__all__ = [
    "CudaRNGStatesTracker",
    "activation_recompute_forward",
    "checkpoint",
    "get_all_rng_states",
    "in_fp8_activation_recompute_phase",
    "is_fp8_activation_recompute_enabled",
    "set_all_rng_states",
]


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
        get_rng_state_tracker: A function that returns a tracker of random states. The second call
            draws from it what the first did.
        tp_group: Accepted and ignored.
        use_reentrant: Whether the first call is made without gradients, as Megatron expects. It
            counts only with a tracker, and an argument that needs a gradient.
        **kwargs: Options of `torch.utils.checkpoint.checkpoint`, which hands the rest to
            `function`.

    Returns:
        What `function` returns.
    """
    tracker = get_rng_state_tracker() if get_rng_state_tracker else None
    first_states = {} if tracker is None else copy_of_states(tracker)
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
            plans.append(None if plan is None else frozen(plan))
            return plan

        planner: Planner = (lambda _: next(earlier)) if has_run else record
        rewinds, has_run = has_run and tracker is not None, True
        draws = rewound(tracker, first_states) if rewinds else nullcontext()
        with _using_planner(planner, contexts), draws:
            return function(*inputs, **keywords)

    needs_gradient = any(getattr(each, "requires_grad", False) for each in args)
    # Torch's reentrant form takes no keywords, and finds gradients only through the arguments.
    reentrant = use_reentrant and tracker is not None and needs_gradient and not kwargs
    return torch.utils.checkpoint.checkpoint(run, *args, use_reentrant=reentrant, **kwargs)


@contextmanager
def activation_recompute_forward(
    activation_recompute: bool = False, recompute_phase: bool = False
) -> Iterator[None]:
    """Mark a forward pass that the caller will repeat in backward, or the repeat itself.

    With delayed scaling, each layer's repeats get the scales of its marked passes, oldest first.

    Args:
        activation_recompute: Whether the block is either of the two.
        recompute_phase: Whether it is the repeat.
    """
    outer = state.thread.repeating
    state.thread.repeating = recompute_phase if activation_recompute else None
    try:
        yield
    finally:
        state.thread.repeating = outer


def is_fp8_activation_recompute_enabled() -> bool:
    """Return whether FP8 is on, inside either pass of `activation_recompute_forward`."""
    return state.thread.repeating is not None and FP8GlobalStateManager.is_fp8_enabled()


def in_fp8_activation_recompute_phase() -> bool:
    """Return whether this is the repeat of `activation_recompute_forward`."""
    return bool(state.thread.repeating)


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
