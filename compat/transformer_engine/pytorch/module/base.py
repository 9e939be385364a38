"""The base of the layers that have a matmul, and the user-buffer calls, which do nothing."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from compat._ops._joining import join
from compat._ops.fp8 import History, KeepingScaling, KeptWeight
from compat._ops.transformer.collectives import all_gather, group_size
from compat._ops.transformer.linear import Fp8Plan, MainGrad, Parallel, linear
from compat._ops.transformer.main_grad import add_to_grads
from compat._ops.transformer.norm import layer_norm, rms_norm
from compat.transformer_engine._missing import refuse
from compat.transformer_engine.common.recipe import DelayedScaling, Recipe
from compat.transformer_engine.pytorch._extra_state import VERSION_MARK, ExtraStateModule
from compat.transformer_engine.pytorch._fp8_meta import ScalingState
from compat.transformer_engine.pytorch._grouped_state import grouped_state
from compat.transformer_engine.pytorch._parameters import (
    Device,
    Initializer,
    initialize,
    initialize_norm,
    new_parameter,
    resolve_device,
)
from compat.transformer_engine.pytorch._state import state
from compat.transformer_engine.pytorch.module._weight_gradients import WeightGradStore

__all__ = [
    "TransformerEngineBaseModule",
    "UserBufferQuantizationMode",
    "destroy_ub",
    "get_dummy_wgrad",
    "initialize_ub",
]


class UserBufferQuantizationMode(Enum):
    """The formats that `initialize_ub` takes for its buffers, and ignores."""

    NONE = "none"
    FP8 = "fp8"


def initialize_ub(*args: Any, **kwargs: Any) -> None:
    """Do nothing, since compat has no user buffers to overlap communication with work."""


def get_dummy_wgrad(shape: Sequence[int], dtype: torch.dtype, zero: bool = False) -> Tensor:
    """Return what to give autograd in place of a gradient that has gone to `main_grad`.

    Args:
        shape: The weight's shape.
        dtype: The weight's dtype.
        zero: Whether it must be zeros. Otherwise it is left unfilled.
    """
    make = torch.zeros if zero else torch.empty
    return make(shape, dtype=dtype, device=resolve_device(None))


def destroy_ub() -> None:
    """Do nothing, since `initialize_ub` sets nothing up."""


class TransformerEngineBaseModule(ExtraStateModule):
    """The base of the linear layers and of `DotProductAttention`, for use in `isinstance`.

    It holds their parameters, their tensor-parallel group and their history of FP8 scales. Its
    constructor is compat's own, and may change.

    Attributes:
        fp8: Whether the latest forward pass was in FP8.
        fp8_calibration: Whether the latest forward pass was calibrating.
        fp8_initialized: Whether it was either.
        fp8_meta: A dict. Once the layer has met an `autocast`, it has the `"recipe"`, and under
            delayed scaling `"scaling_fwd"` and `"scaling_bwd"`. Their `scale` and `amax_history`
            are laid out as the original's are, but are copies, so writing to them changes nothing.
        primary_weights_in_fp8: False, since weights are never stored in FP8.
    """

    fp8 = False
    fp8_calibration = False
    fp8_initialized = False
    fp8_parameters = False
    primary_weights_in_fp8 = False
    fp8_meta: dict[str, Any]
    wgrad_store: WeightGradStore | None = None
    _weight_gradient_hooks: tuple[Callable[[], object], ...] = ()
    layer_norm_weight: nn.Parameter
    layer_norm_bias: nn.Parameter | None

    def __init__(
        self,
        matmuls: int,
        *,
        name: str | None,
        device: Device,
        params_dtype: torch.dtype | None,
        bias: bool,
        return_bias: bool,
        tp_group: Any,
        tp_size: int,
        sequence_parallel: bool,
        fuse_wgrad_accumulation: bool,
        get_rng_state_tracker: Callable[[], Any] | None,
        rng_tracker_name: str | None = None,
        delay_wgrad_compute: bool = False,
    ) -> None:
        super().__init__(matmuls)
        if tp_size < 1:
            raise ValueError(f"tp_size must be 1 or more, not {tp_size}")
        self.name = name
        self.use_bias, self.return_bias = bias, return_bias
        self.apply_bias = bias and not return_bias
        self.tp_size = tp_size if tp_group is None else group_size(tp_group)
        self.tp_group = tp_group
        self.tp_group_initialized = tp_group is not None or tp_size == 1
        self.sequence_parallel = sequence_parallel and self.tp_size > 1
        self.fuse_wgrad_accumulation = fuse_wgrad_accumulation
        self.get_rng_state_tracker, self.rng_tracker_name = get_rng_state_tracker, rng_tracker_name
        self._first_placement = resolve_device(device), params_dtype
        self._initializers: dict[str, Initializer | None] = {}
        self._bias_names: list[str] = []
        self.wgrad_store = WeightGradStore(delay_wgrad_compute)
        self._start_fp8_meta()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the FP8 weights, and `fp8_meta`, whose group and recipe may not pickle."""
        attributes: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del attributes["fp8_meta"], attributes["_kept_weights"]
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Restore a pickled layer, with the `fp8_meta` that its histories give."""
        super().__setstate__(attributes)  # type: ignore[no-untyped-call]
        self._start_fp8_meta()

    @property
    def param_init_meta(self) -> dict[str, Any]:
        """Give each parameter's `fp8_meta_index` by name: `None`, since none is stored in FP8."""
        return {name: SimpleNamespace(fp8_meta_index=None) for name in self._parameters}

    def init_fp8_metadata(self, num_gemms: int = 1) -> None:
        """Bring `fp8`, `fp8_meta` and their kin into line with the innermost `autocast`.

        Every forward pass does so itself.

        Args:
            num_gemms: The least number of matrix products for which to keep a history.
        """
        self._histories += [History() for _ in range(3 * num_gemms - len(self._histories))]
        self._follow_autocast()

    def set_extra_state(self, state: Any) -> None:
        """Restore the history of delayed scaling, as `load_state_dict` does.

        Args:
            state: What `get_extra_state` returned. `None` or an empty tensor starts the history
                afresh. So does any other format, Transformer Engine's included, with a warning.

        Raises:
            ValueError: If the state has a version that this compat does not know.
        """
        super().set_extra_state(state)
        self._show_restored_histories()

    def _start_fp8_meta(self) -> None:
        self.fp8 = self.fp8_calibration = self.fp8_initialized = False
        self.fp8_meta = {"fp8_checkpoint": False, "fp8_group": None}
        self._kept_weights: dict[int, KeptWeight] = {}
        self._show_restored_histories()

    def _show_restored_histories(self) -> None:
        """Make `fp8_meta` show histories that were loaded, before any `autocast` has been met."""
        length = max((len(history.amaxes) for history in self._histories), default=0)
        if length:
            recipe = self.fp8_meta.get("recipe")
            if not isinstance(recipe, DelayedScaling):
                recipe = DelayedScaling(amax_history_len=length)
            self._show_recipe(recipe)

    def _follow_autocast(self) -> None:
        context = state.contexts[-1] if state.contexts else None
        if context is None or not (context.enabled or context.calibrating):
            if self.fp8_initialized:
                self.fp8 = self.fp8_calibration = self.fp8_initialized = False
            return
        if (self.fp8, self.fp8_calibration) != (context.enabled, context.calibrating):
            self.fp8, self.fp8_calibration = context.enabled, context.calibrating
            self.fp8_initialized = True
        self.fp8_meta["fp8_group"] = context.group
        if self.fp8_meta.get("recipe") is not context.recipe:
            self._show_recipe(context.recipe)

    def _show_recipe(self, recipe: Recipe) -> None:
        meta = self.fp8_meta
        meta["recipe"], meta["fp8_checkpoint"] = recipe, True
        meta["num_gemms"] = len(self._histories) // 3
        meta["fp8_max_fwd"], meta["fp8_max_bwd"] = recipe.fp8_format.value
        if isinstance(recipe, DelayedScaling):
            meta["scaling_fwd"] = ScalingState(self._histories, True, recipe.amax_history_len)
            meta["scaling_bwd"] = ScalingState(self._histories, False, recipe.amax_history_len)

    def _fp8_plan(self, matmul: int = 0) -> Fp8Plan | None:
        self._follow_autocast()
        return super()._fp8_plan(matmul)

    def _state_to_pickle(self) -> dict[str, Any] | None:
        # Megatron cuts up the state of a grouped layer, which is one that has `num_gemms`.
        if hasattr(self, "num_gemms") and self.fp8_meta["fp8_checkpoint"]:
            return grouped_state(self._histories, self.fp8_meta["recipe"], VERSION_MARK)
        return super()._state_to_pickle()

    def set_tensor_parallel_group(self, tp_group: Any) -> None:
        """Give the layer its process group, after it was built with only a `tp_size`.

        Args:
            tp_group: A group of `tp_size` processes. `None` means the default group.
        """
        self.tp_group, self.tp_group_initialized = tp_group, True

    def reset_parameters(self, defer_init: bool | None = False) -> None:
        """Fill every parameter anew, moving any on the meta device to `compat.device()`.

        Weights are filled by their `init_method`, biases become 0, and a norm's scale becomes 1.

        Args:
            defer_init: Whether to do nothing instead.
        """
        if any(getattr(self, name) is None for name in self._initializers):
            refuse("weights of None; in Megatron, leave out moe_virtual_expert_load_balance")
        if defer_init:
            return
        if hasattr(self, "layer_norm_weight"):
            initialize_norm(self, "layer_norm_", self.zero_centered_gamma)
        for name, given in self._initializers.items():
            fill = given or partial(nn.init.normal_, std=0.023)
            initialize(self, name, fill, self.get_rng_state_tracker, self.rng_tracker_name)
        for name in self._bias_names:
            initialize(self, name, nn.init.zeros_)

    def need_backward_dw(self) -> bool:
        """Return whether backward may leave the weights' gradients to `backward_dw`."""
        return self.wgrad_store is not None and self.wgrad_store.delay_wgrad_compute()

    def backward_dw(self) -> None:
        """Make the weights' gradients that the oldest backward pass left, and call the hooks.

        They are added to `main_grad` under `fuse_wgrad_accumulation`, and otherwise to `grad`.
        Without `delay_wgrad_compute`, or with no pass waiting, it does nothing.
        """
        store = self.wgrad_store
        if store is None or store.is_empty():
            return
        for weights in reversed(self._weights_by_matmul()):
            if any(weight.requires_grad for weight in weights) and not store.is_empty():
                with torch.no_grad():
                    (gradient, _), _ = store.pop()
                    if not self.fuse_wgrad_accumulation:
                        add_to_grads(weights, gradient)
        self._trigger_wgrad_accumulation_and_reduce_hooks()

    def register_wgrad_accumulation_and_reduce_hooks(
        self, wgrad_accumulation_and_reduce_hook: Callable[[], object]
    ) -> None:
        """Have `backward_dw` call a function once it has made the gradients.

        Under `delay_wgrad_compute`, backward leaves them to `backward_dw` from now on.

        Args:
            wgrad_accumulation_and_reduce_hook: The function, which takes no arguments.
        """
        self._weight_gradient_hooks += (wgrad_accumulation_and_reduce_hook,)
        if self.wgrad_store is not None:
            self.wgrad_store.is_awaited = True

    def _trigger_wgrad_accumulation_and_reduce_hooks(self) -> None:
        for hook in self._weight_gradient_hooks:
            hook()

    def _weights_by_matmul(self) -> list[list[Tensor]]:
        """Return the parameters that form each product's weight, in the forward pass's order."""
        return [[getattr(self, name)] for name in self._initializers]

    def _postpone(self, weights_gradient: Callable[[], Tensor | None]) -> None:
        assert self.wgrad_store is not None
        self.wgrad_store.put([], lambda: (weights_gradient(), None))

    def _initialize_unless_meta(self) -> None:
        self.reset_parameters(defer_init=self._first_placement[0].type == "meta")

    def _add_weight(
        self, name: str, rows: int, columns: int, fill: Initializer | None, mode: str | None
    ) -> None:
        """Register an unfilled weight, marked with the axis along which ranks split it."""
        weight = new_parameter(*self._first_placement, out_features=rows, in_features=columns)
        _mark_split(weight, axis=1 if mode == "row" else 0)
        if self.wgrad_store is not None and self.wgrad_store.enabled:
            # Megatron then reduces the gradient after `backward_dw`, and not after backward.
            vars(weight)["skip_backward_post_hook"] = True
        self.register_parameter(name, weight)
        self._initializers[name] = fill

    def _add_bias(self, name: str, size: int, mode: str | None) -> None:
        """Register an unfilled bias, or set an empty plain tensor if the layer has no bias."""
        bias = new_parameter(*self._first_placement, out_features=size if self.use_bias else 0)
        if mode == "column":
            _mark_split(bias, axis=0)
        elif mode == "row":
            vars(bias)["sequence_parallel"] = self.sequence_parallel
        setattr(self, name, bias if self.use_bias else bias.detach())
        self._bias_names.append(name)

    def _add_norm(
        self,
        size: int,
        normalization: str,
        eps: float,
        zero_centred: bool,
        returned: bool,
        gathered: bool,
    ) -> None:
        """Register the norm's parameters, which must come before the layer's others."""
        if normalization not in ("LayerNorm", "RMSNorm"):
            raise ValueError(f"normalization must be LayerNorm or RMSNorm, not {normalization!r}")
        self.normalization, self.eps, self.zero_centered_gamma = normalization, eps, zero_centred
        self.return_layernorm_output = returned
        self.return_layernorm_output_gathered = returned and gathered
        self.layer_norm_weight = new_parameter(*self._first_placement, in_features=size)
        centred = normalization == "LayerNorm"
        self.layer_norm_bias = (
            new_parameter(*self._first_placement, in_features=size) if centred else None
        )
        for parameter in self.parameters():
            vars(parameter)["sequence_parallel"] = self.sequence_parallel

    def _parallel(self, mode: str | None) -> Parallel:
        """Return how a matmul in this parallel mode is shared among the ranks."""
        if mode is None or self.tp_size == 1:
            return Parallel()
        if not self.tp_group_initialized or group_size(self.tp_group) != self.tp_size:
            raise RuntimeError(
                f"tp_size is {self.tp_size}, so pass a group of that size as tp_group, "
                "or to set_tensor_parallel_group"
            )
        return Parallel(mode, self.tp_group, self.sequence_parallel)

    def _normalize(self, x: Tensor, parallel: Parallel) -> tuple[Tensor, Parallel]:
        """Return the norm's output, and what is left of `parallel` for the matmul after it."""
        weight, bias = self.layer_norm_weight, self.layer_norm_bias
        if bias is None:
            y = rms_norm(x, weight, self.eps, self.zero_centered_gamma)
        else:
            y = layer_norm(x, weight, bias, self.eps, self.zero_centered_gamma)
        if self.return_layernorm_output_gathered and parallel.sequence:
            return all_gather(y, parallel.group), Parallel()
        return y, parallel

    def _multiply(
        self,
        x: Tensor,
        weights: list[Tensor],
        bias: Tensor | None,
        parallel: Parallel,
        is_first_microbatch: bool | None,
        matmul: int = 0,
    ) -> Tensor:
        """Multiply `x` by the joined `weights`, under the FP8 plan of the `matmul`-th product."""
        fused = self.fuse_wgrad_accumulation
        main_grad = MainGrad(weights, overwrite=bool(is_first_microbatch)) if fused else None
        store = self.wgrad_store
        postpone = self._postpone if store and store.enabled and store.is_awaited else None
        plan = self._fp8_plan(matmul)
        if is_first_microbatch is None:
            self._kept_weights.pop(matmul, None)
        elif is_first_microbatch:
            self._kept_weights[matmul] = KeptWeight()
        kept = self._kept_weights.get(matmul)
        if kept is not None and plan is not None and not plan.calibrating:
            keeping = KeepingScaling(plan.weight.format, plan.weight, kept, weights)
            plan = plan._replace(weight=keeping)
        return linear(x, joined(weights), bias, plan, parallel, main_grad, postpone)

    def _with_requested_extras(
        self, output: Tensor, bias: Tensor, normed: Tensor | None = None
    ) -> Any:
        """Return `output`, in a tuple with the bias and the norm's output if they are wanted."""
        extras = []
        if self.return_bias:
            extras.append(bias.to(output.dtype) if self.use_bias else output.new_empty(0))
        if normed is not None and self.return_layernorm_output:
            extras.append(normed)
        return (output, *extras) if extras else output


def joined(parts: list[Tensor]) -> Tensor:
    """Return the parts concatenated along their first axis, or a single part itself."""
    return parts[0] if len(parts) == 1 else join(parts)


def _mark_split(parameter: nn.Parameter, axis: int) -> None:
    """Mark a parameter as split along `axis`, which is how Megatron tells shards from copies."""
    vars(parameter).update(tensor_model_parallel=True, partition_dim=axis, partition_stride=1)
