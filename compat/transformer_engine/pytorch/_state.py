"""What `autocast` has set, for the whole process, and the plan that it gives a layer."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch

from compat._base.torch_private import is_in_backward
from compat._ops import fp8
from compat._ops.transformer.linear import Fp8Plan
from compat.transformer_engine.common.recipe import (
    DelayedScaling,
    Float8BlockScaling,
    Float8CurrentScaling,
    Format,
    MXFP8BlockScaling,
    Recipe,
)

Planner = Callable[[Sequence[fp8.History]], Fp8Plan | None]


@dataclass(eq=False)
class Context:
    """The settings of one `autocast` block."""

    enabled: bool
    calibrating: bool
    recipe: Recipe
    group: Any


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # Activation checkpointing puts planners here that record and replay.
        self.planners: list[Planner] = []
        # Inside `activation_recompute_forward`, whether this is the repeat.
        self.repeating: bool | None = None


@dataclass(eq=False)
class _State:
    """The open `autocast` blocks, innermost last, and the histories that await an update."""

    contexts: list[Context] = field(default_factory=list)
    thread: _ThreadState = field(default_factory=_ThreadState)
    forward_updates: fp8.UpdateQueue = field(default_factory=fp8.UpdateQueue)
    backward_updates: fp8.UpdateQueue = field(default_factory=fp8.UpdateQueue)

    @property
    def autocast_depth(self) -> int:
        """The number of open blocks, which Megatron reads before it destroys its groups."""
        return len(self.contexts)


state = _State()
# By a layer's history of inputs: its scale in the latest forward pass, if that was in FP8.
_latest_scales: WeakKeyDictionary[fp8.History, torch.Tensor | None] = WeakKeyDictionary()
# By the same: the scalings of input and weight that `activation_recompute_forward` is to repeat.
_awaiting_repeat: WeakKeyDictionary[fp8.History, deque[tuple[fp8.Scaling, fp8.Scaling]]]
_awaiting_repeat = WeakKeyDictionary()


def plan_for(histories: Sequence[fp8.History], training: bool = True) -> Fp8Plan | None:
    """Return how a layer with these histories of input, weight and gradient is to run now.

    It warns if torch's own checkpointing repeats the layer at other scales.
    """
    planners = state.thread.planners
    planner = planners[-1] if planners else plan_from_autocast
    plan = planner(histories)
    if torch.compiler.is_compiling():
        return plan
    if training and state.thread.repeating is not None and plan is not None:
        return _keep_or_repeat(plan, histories[0])
    scale = None if plan is None or plan.calibrating else histories[0].scale
    if not is_in_backward():
        _latest_scales[histories[0]] = scale
    elif not planners and scale is not _latest_scales.get(histories[0], scale):
        warnings.warn(
            "activation checkpointing repeats this layer without the FP8 scales of its forward "
            "pass, so its gradients are wrong; use te.checkpoint in place of torch's",
            RuntimeWarning,
            stacklevel=1,
        )
    return plan


def frozen(plan: Fp8Plan) -> Fp8Plan:
    """Return a plan whose forward pass has this one's present scales, and records nothing."""
    return plan._replace(input=plan.input.frozen(), weight=plan.weight.frozen())


def _keep_or_repeat(plan: Fp8Plan, inputs: fp8.History) -> Fp8Plan:
    if not isinstance(plan.input, fp8.DelayedScaling):
        return plan
    kept = _awaiting_repeat.setdefault(inputs, deque())
    if not state.thread.repeating:
        kept.append((plan.input.frozen(), plan.weight.frozen()))
    elif kept:
        earlier_input, earlier_weight = kept.popleft()
        return plan._replace(input=earlier_input, weight=earlier_weight)
    return plan


def plan_from_autocast(histories: Sequence[fp8.History]) -> Fp8Plan | None:
    """Return the plan that the innermost `autocast` gives, or `None` for no FP8."""
    if not state.contexts:
        return None
    context = state.contexts[-1]
    recipe, forward = context.recipe, torch.float8_e4m3fn
    if not (context.enabled or (context.calibrating and recipe.delayed())):
        return None
    backward = torch.float8_e5m2 if recipe.fp8_format == Format.HYBRID else forward
    formats = (forward, forward, backward)
    scalings: list[fp8.Scaling]
    if isinstance(recipe, Float8CurrentScaling):
        scalings = [fp8.CurrentScaling(each, recipe.use_power_2_scales) for each in formats]
    elif isinstance(recipe, MXFP8BlockScaling):
        scalings = [fp8.BlockScaling(each, recipe.scale_rounding == "up") for each in formats]
    elif isinstance(recipe, Float8BlockScaling):
        tiles = [
            fp8.TileScaling(each, axes == 2, options.power_2_scale, float(options.amax_epsilon))
            for each, (axes, options) in zip(formats, recipe._tiles(), strict=True)
        ]
        power_of_two = all(each.power_of_two for each in tiles)
        return Fp8Plan(tiles[0], tiles[1], tiles[2], power_of_two=power_of_two)
    else:
        assert isinstance(recipe, DelayedScaling)
        rule = _delayed_rule(recipe, context.group)
        scalings = [
            fp8.DelayedScaling(forward, histories[0], rule, state.forward_updates),
            fp8.DelayedScaling(forward, histories[1], rule, state.forward_updates),
            fp8.DelayedScaling(backward, histories[2], rule, state.backward_updates, True),
        ]
    calibrating, fast = not context.enabled, _fast_products(recipe)
    return Fp8Plan(scalings[0], scalings[1], scalings[2], calibrating, fast=fast)


def _fast_products(recipe: Recipe) -> tuple[bool, ...]:
    """Return whether each product may shorten its sums. By default only the forward one may."""
    if not isinstance(recipe, Float8CurrentScaling):
        return True, False, False
    products = recipe.fp8_gemm_fprop, recipe.fp8_gemm_dgrad, recipe.fp8_gemm_wgrad
    return tuple(not each.use_split_accumulator for each in products)


def _delayed_rule(recipe: DelayedScaling, group: Any) -> fp8.DelayedRule:
    """Return a recipe's settings in the form that the FP8 ops take."""
    custom = recipe.scaling_factor_compute_algo
    return fp8.DelayedRule(
        recipe.margin,
        recipe.amax_history_len,
        recipe.amax_compute_algo,
        None if custom is None else lambda *args: custom(*args, recipe),
        recipe.reduce_amax,
        group,
    )
