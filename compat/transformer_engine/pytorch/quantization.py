"""`autocast`, which turns FP8 on for the linear layers inside it."""

from contextlib import AbstractContextManager, ContextDecorator, nullcontext
from typing import Any

import torch

from compat._ops.fp8 import why_not_native
from compat.dispatch import device
from compat.transformer_engine._missing import refuse
from compat.transformer_engine.common.recipe import DelayedScaling, Recipe
from compat.transformer_engine.pytorch._state import Context, state

__all__ = [
    "FP8GlobalStateManager",
    "autocast",
    "check_fp8_support",
    "check_mxfp8_support",
    "fp8_autocast",
    "fp8_model_init",
    "get_default_fp8_recipe",
    "get_default_recipe",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "quantized_model_init",
]


def get_default_recipe() -> Recipe:
    return DelayedScaling()


get_default_fp8_recipe = get_default_recipe


class autocast(ContextDecorator):
    """Run the matmuls of linear layers in FP8. Backward follows its forward, outside this block.

    With `enabled=False, calibrating=True`, delayed scaling learns its scales and quantises nothing.
    """

    def __init__(
        self,
        enabled: bool = True,
        calibrating: bool = False,
        recipe: Recipe | None = None,
        amax_reduction_group: Any = None,
        _graph: bool = False,
    ) -> None:
        if _graph:
            refuse("_graph, which belongs to make_graphed_callables")
        recipe = get_default_recipe() if recipe is None else recipe
        if enabled or calibrating:
            if isinstance(recipe, type):
                raise TypeError(f"recipe must be an instance: write {recipe.__name__}()")
            offered = isinstance(recipe, Recipe) and (
                recipe.float8_per_tensor_scaling() or recipe.mxfp8()
            )
            if not offered:
                refuse(f"recipe {recipe!r}")
            recipe._check()
        self._context = Context(enabled, calibrating, recipe, amax_reduction_group)

    def __enter__(self) -> "autocast":
        state.contexts.append(self._context)
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        # Threads may leave out of order, and `reset` may have emptied the list.
        places = [i for i, context in enumerate(state.contexts) if context is self._context]
        if places:
            del state.contexts[places[-1]]
        if state.contexts:
            return
        # After an error the other ranks may never reach the reduction.
        if error_type is None and (torch.is_grad_enabled() or self._context.calibrating):
            state.forward_updates.update()
        state.forward_updates.clear()


def fp8_autocast(
    enabled: bool = True,
    calibrating: bool = False,
    fp8_recipe: Recipe | None = None,
    fp8_group: Any = None,
    _graph: bool = False,
) -> autocast:
    """`autocast`, under its older names."""
    return autocast(enabled, calibrating, fp8_recipe, fp8_group, _graph)


def quantized_model_init(
    enabled: bool = True,
    recipe: Recipe | None = None,
    preserve_high_precision_init_val: bool = False,
) -> AbstractContextManager[None]:
    if enabled:
        refuse("quantized_model_init, which stores weights in FP8")
    return nullcontext()


fp8_model_init = quantized_model_init


def _availability(reason: str, return_reason: bool) -> Any:
    return (not reason, reason) if return_reason else not reason


def _reason_unavailable(blocks: bool) -> str:
    return "" if device().type == "cpu" else why_not_native(device(), blocks)


def is_fp8_available(return_reason: bool = False) -> Any:
    """True on a CPU, which emulates it. On an accelerator, whether its matmul is native."""
    return _availability(_reason_unavailable(blocks=False), return_reason)


def is_mxfp8_available(return_reason: bool = False) -> Any:
    return _availability(_reason_unavailable(blocks=True), return_reason)


def is_fp8_block_scaling_available(return_reason: bool = False) -> Any:
    return _availability("compat does not offer Float8BlockScaling", return_reason)


def is_nvfp4_available(return_reason: bool = False) -> Any:
    return _availability("compat does not offer NVFP4BlockScaling", return_reason)


def check_fp8_support() -> Any:
    return is_fp8_available(return_reason=True)


def check_mxfp8_support() -> Any:
    return is_mxfp8_available(return_reason=True)


class FP8GlobalStateManager:
    """Reads what the innermost `autocast` has set."""

    is_fp8_available = staticmethod(check_fp8_support)
    is_mxfp8_available = staticmethod(check_mxfp8_support)

    @classmethod
    def is_fp8_enabled(cls) -> bool:
        return bool(state.contexts and state.contexts[-1].enabled)

    @classmethod
    def is_fp8_calibration(cls) -> bool:
        return bool(state.contexts and state.contexts[-1].calibrating)

    @classmethod
    def get_fp8_recipe(cls) -> Recipe:
        return state.contexts[-1].recipe if state.contexts else get_default_recipe()

    @classmethod
    def get_fp8_group(cls) -> Any:
        return state.contexts[-1].group if state.contexts else None

    @classmethod
    def with_fp8_parameters(cls) -> bool:
        return False

    @classmethod
    def with_high_precision_init_val(cls) -> bool:
        """Return `False`, since weights are never stored in FP8."""
        return False

    @classmethod
    def is_fp8_block_scaling_available(cls) -> Any:
        """Return `False` and the reason, since compat lacks that recipe."""
        return is_fp8_block_scaling_available(return_reason=True)

    @classmethod
    def is_nvfp4_available(cls) -> Any:
        """Return `False` and the reason, since compat lacks that recipe."""
        return is_nvfp4_available(return_reason=True)

    @classmethod
    def reset(cls) -> None:
        """Leave every `autocast`. Layers keep their histories."""
        state.contexts.clear()
        state.forward_updates.clear()
        state.backward_updates.clear()
