"""`autocast`, which turns FP8 on for linear layers, and the functions that ask about FP8."""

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
    "get_align_size_for_quantization",
    "get_default_fp8_recipe",
    "get_default_recipe",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "quantized_model_init",
]


def get_align_size_for_quantization(recipe: Recipe) -> int:
    """Return the multiple to which `Fp8Padding` pads an expert's rows: 32 for MXFP8, or else 16.

    Args:
        recipe: The recipe under which the experts run.
    """
    return 32 if recipe.mxfp8() else 16


def get_default_recipe() -> Recipe:
    """Return a new `DelayedScaling()`, which is what `autocast` uses when given no recipe."""
    return DelayedScaling()


get_default_fp8_recipe = get_default_recipe
"""Return a new `DelayedScaling()`. This is the older name of `get_default_recipe`."""


class autocast(ContextDecorator):
    """A context manager and decorator inside which linear layers multiply in FP8.

    Backward uses its forward pass's recipe, and belongs outside the block. Blocks nest, the
    innermost one holds, and it holds for every thread. Matrices may have any shape. A device
    without an FP8 matmul rounds to the same bytes and multiplies them in float32.

    Args:
        enabled: Whether to use FP8. `False` turns it off within an outer block.
        calibrating: With `enabled=False`, whether delayed scaling learns the scales of inputs and
            weights while nothing is quantised.
        recipe: A `DelayedScaling`, `Float8CurrentScaling`, `Float8BlockScaling` or
            `MXFP8BlockScaling`. `None` means `DelayedScaling()`.
        amax_reduction_group: The process group over which delayed scaling takes the largest amax.
            `None` means all processes.
        _graph: It must be false, since `make_graphed_callables` is not offered.

    Raises:
        TypeError: If `recipe` is a class, and not an instance.
        NotImplementedError: If the recipe, or one of its options, is not offered.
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
                recipe.float8_per_tensor_scaling()
                or recipe.mxfp8()
                or recipe.float8_block_scaling()
            )
            if not offered:
                refuse(f"recipe {recipe!r}")
            recipe._check()
        self._context = Context(enabled, calibrating, recipe, amax_reduction_group)

    def __enter__(self) -> "autocast":
        """Make these settings the innermost ones."""
        state.contexts.append(self._context)
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        """Leave the block. The outermost one updates the delayed scales of inputs and weights.

        It does so only if nothing was raised, and gradients are enabled or it is calibrating.
        """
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
    """Return an `autocast`, given the older names of its arguments.

    Args:
        enabled: Whether to use FP8.
        calibrating: As in `autocast`.
        fp8_recipe: `autocast`'s `recipe`.
        fp8_group: `autocast`'s `amax_reduction_group`.
        _graph: It must be false.
    """
    return autocast(enabled, calibrating, fp8_recipe, fp8_group, _graph)


def quantized_model_init(
    enabled: bool = True,
    recipe: Recipe | None = None,
    preserve_high_precision_init_val: bool = False,
) -> AbstractContextManager[None]:
    """Return a context manager that does nothing, since weights stored in FP8 are not offered.

    Args:
        enabled: It must be false.
        recipe: Accepted and ignored.
        preserve_high_precision_init_val: Accepted and ignored.

    Raises:
        NotImplementedError: If `enabled` is true, as it is by default.
    """
    if enabled:
        refuse(
            "quantized_model_init, which stores weights in FP8; in Megatron, turn off fp8_param "
            "(--fp8-param-gather)"
        )
    return nullcontext()


fp8_model_init = quantized_model_init
"""Call `quantized_model_init`, of which this is the older name. It raises if `enabled`."""


def _availability(reason: str, return_reason: bool) -> Any:
    """Return whether there is no `reason` against a recipe, with that reason if it is asked for."""
    return (not reason, reason) if return_reason else not reason


def _reason_unavailable(kind: str) -> str:
    """Return why this accelerator only emulates FP8, or "" if it is native or this is a CPU."""
    return "" if device().type == "cpu" else why_not_native(device(), kind)


def is_fp8_available(return_reason: bool = False) -> Any:
    """Return whether `compat.device()` suits FP8 with one scale for each matrix.

    It is true on a CPU, which emulates FP8. On an accelerator it says whether the matmul is native;
    `autocast` works there either way.

    Args:
        return_reason: Whether to return a pair of the answer and the reason, which is empty if the
            answer is true.
    """
    return _availability(_reason_unavailable("tensor"), return_reason)


def is_mxfp8_available(return_reason: bool = False) -> Any:
    """Return whether `compat.device()` suits `MXFP8BlockScaling`.

    It is true on a CPU, which emulates MXFP8. On an accelerator it says whether the matmul is
    native; `autocast` works there either way.

    Args:
        return_reason: Whether to return a pair of the answer and the reason, which is empty if the
            answer is true.
    """
    return _availability(_reason_unavailable("blocks"), return_reason)


def is_fp8_block_scaling_available(return_reason: bool = False) -> Any:
    """Return whether `compat.device()` suits `Float8BlockScaling`.

    It is true on a CPU, which emulates it. On an accelerator it says whether the matmul is native;
    `autocast` works there either way.

    Args:
        return_reason: Whether to return a pair of the answer and the reason, which is empty if the
            answer is true.
    """
    return _availability(_reason_unavailable("power_of_two_tiles"), return_reason)


def is_nvfp4_available(return_reason: bool = False) -> Any:
    """Return `False`, since `NVFP4BlockScaling` is not offered.

    Args:
        return_reason: Whether to return a pair of `False` and that reason.
    """
    return _availability("compat does not offer NVFP4BlockScaling", return_reason)


def check_fp8_support() -> Any:
    """Return the answer of `is_fp8_available` and its reason, as a pair."""
    return is_fp8_available(return_reason=True)


def check_mxfp8_support() -> Any:
    """Return the answer of `is_mxfp8_available` and its reason, as a pair."""
    return is_mxfp8_available(return_reason=True)


class FP8GlobalStateManager:
    """A namespace of class methods that report what the innermost `autocast` has set."""

    quantization_state = state
    """An object whose `autocast_depth` is the number of open `autocast` blocks."""
    is_fp8_available = staticmethod(check_fp8_support)
    """Return the answer of the function `is_fp8_available` and its reason, as a pair."""
    is_mxfp8_available = staticmethod(check_mxfp8_support)
    """Return the answer of the function `is_mxfp8_available` and its reason, as a pair."""

    @classmethod
    def is_fp8_enabled(cls) -> bool:
        """Return whether there is an open `autocast`, and the innermost one is enabled."""
        return bool(state.contexts and state.contexts[-1].enabled)

    @classmethod
    def is_fp8_calibration(cls) -> bool:
        """Return whether there is an open `autocast`, and the innermost one is calibrating."""
        return bool(state.contexts and state.contexts[-1].calibrating)

    @classmethod
    def get_fp8_recipe(cls) -> Recipe:
        """Return the innermost `autocast`'s recipe, or the default recipe outside any."""
        return state.contexts[-1].recipe if state.contexts else get_default_recipe()

    @classmethod
    def get_fp8_group(cls) -> Any:
        """Return the innermost `autocast`'s `amax_reduction_group`, or `None` outside any."""
        return state.contexts[-1].group if state.contexts else None

    @classmethod
    def with_fp8_parameters(cls) -> bool:
        """Return `False`, since weights are never stored in FP8."""
        return False

    @classmethod
    def with_high_precision_init_val(cls) -> bool:
        """Return `False`, since weights are never stored in FP8."""
        return False

    @classmethod
    def is_fp8_block_scaling_available(cls) -> Any:
        """Return the answer of the function of this name and its reason, as a pair."""
        return is_fp8_block_scaling_available(return_reason=True)

    @classmethod
    def is_nvfp4_available(cls) -> Any:
        """Return `False` and the reason, since compat lacks that recipe."""
        return is_nvfp4_available(return_reason=True)

    @classmethod
    def reset(cls) -> None:
        """Leave every `autocast` and drop the updates that are due. Layers keep their histories."""
        state.contexts.clear()
        state.forward_updates.clear()
        state.backward_updates.clear()
