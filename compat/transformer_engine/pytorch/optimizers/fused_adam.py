"""Adam, with master weights and moments in the dtypes that the caller chooses."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from compat._ops.transformer import optimizer_steps as steps
from compat._ops.transformer.tensor_lists import local_part
from compat.transformer_engine._missing import refuse
from compat.transformer_engine.pytorch.optimizers._base import FusedOptimizer, loss_of

__all__ = ["FusedAdam"]

_MASTER = "master_param"
_MOMENTS = "exp_avg", "exp_avg_sq"
_MOMENT_DTYPES = torch.float32, torch.float16, torch.bfloat16, torch.uint8
# A step makes float32 copies of about so many elements at a time.
_ELEMENTS_AT_ONCE = 1 << 25
_Pairs = list[tuple[Tensor, Tensor]]


class FusedAdam(FusedOptimizer):
    """An optimizer that follows `torch.optim.AdamW` or `Adam`, and works out each step in float32.

    Each group counts its steps, under the key `step`. A parameter's state has `exp_avg`,
    `exp_avg_sq` and perhaps `master_param`, and `state_dict` gives them in float32.

    Args:
        params: The parameters, or dicts that describe groups of them.
        lr: The learning rate.
        betas: The decay rates of the mean gradient and of its mean square.
        eps: What is added to the root of the mean square.
        weight_decay: The rate at which weights decay.
        amsgrad: It must be false.
        bias_correction: Whether to make up for the moments' start at 0.
        adam_w_mode: Whether the decay is applied to the weight, instead of added to its gradient.
        capturable: Whether a group's `lr` and `step` are tensors on its device.
        master_weights: Whether to keep and update a more precise copy of each weight.
        master_weight_dtype: That copy's dtype, float32 or float16.
        exp_avg_dtype: The mean's dtype: float32, bfloat16, float16, or uint8 for FP8. The last two
            are stored with a scale for each tensor.
        exp_avg_sq_dtype: The same for the mean square.
        use_decoupled_grad: Whether gradients are read from `decoupled_grad` instead of `grad`.
        store_param_remainders: Whether a bfloat16 weight's float32 copy is kept as only the 16 bits
            that the weight lacks, in int16.
        set_grad_none: What `zero_grad` takes for its `set_to_none`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        bias_correction: bool = True,
        adam_w_mode: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
        master_weight_dtype: torch.dtype = torch.float32,
        exp_avg_dtype: torch.dtype = torch.float32,
        exp_avg_sq_dtype: torch.dtype = torch.float32,
        use_decoupled_grad: bool = False,
        store_param_remainders: bool = False,
        set_grad_none: bool | None = None,
    ) -> None:
        if amsgrad:
            raise RuntimeError("FusedAdam has no amsgrad")
        if master_weights and master_weight_dtype not in (torch.float32, torch.float16):
            raise RuntimeError(
                f"master_weight_dtype must be float32 or float16, not {master_weight_dtype}"
            )
        dtypes = dict(zip(_MOMENTS, (exp_avg_dtype, exp_avg_sq_dtype), strict=True))
        for name, dtype in dtypes.items():
            if dtype not in _MOMENT_DTYPES:
                raise RuntimeError(
                    f"{name}_dtype must be float32, float16, bfloat16 or uint8, not {dtype}"
                )
        settings = {"betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {"lr": lr, "bias_correction": bias_correction, **settings})
        self.adam_w_mode, self.capturable = int(adam_w_mode), capturable
        self.master_weights, self.master_weight_dtype = master_weights, master_weight_dtype
        self.exp_avg_dtype, self.exp_avg_sq_dtype = exp_avg_dtype, exp_avg_sq_dtype
        self.name_to_dtype_map = dtypes | {_MASTER: master_weight_dtype}
        self.use_decoupled_grad, self.set_grad_none = use_decoupled_grad, set_grad_none
        has_wide_masters = master_weights and master_weight_dtype == torch.float32
        self.store_param_remainders = store_param_remainders and has_wide_masters
        self._scales: dict[tuple[Tensor, str], Tensor | None] = {}
        for group in self.param_groups:
            if capturable and group["params"]:
                device = group["params"][0].device
                group["lr"] = torch.tensor(float(group["lr"]), device=device)
                group["step"] = torch.zeros(1, dtype=torch.int32, device=device)

    def __getstate__(self) -> dict[str, Any]:
        """Keep the settings and the states' scales in a copy or a pickle."""
        return super().__getstate__() | {"_scales": self._scales}

    @property
    def _gradient_name(self) -> str:  # type: ignore[override]
        return "decoupled_grad" if self.use_decoupled_grad else "grad"

    def get_unscaled_state(
        self, param: Tensor, state_name: str, skip_unscale: bool = False
    ) -> Tensor:
        """Return this rank's part of a parameter's state, in float32, or a remainder in int16.

        Args:
            param: The parameter.
            state_name: `"exp_avg"`, `"exp_avg_sq"` or `"master_param"`.
            skip_unscale: Whether a state in bfloat16 is returned as it is.
        """
        stored = local_part(self.state[param][state_name])
        if stored.dtype == torch.int16 or (skip_unscale and stored.dtype == torch.bfloat16):
            return stored
        return steps.read_scaled(stored, self._scales.get((param, state_name)))

    def set_scaled_state(self, param: Tensor, state_name: str, unscaled_state: Tensor) -> None:
        """Store a state, given in the form that `get_unscaled_state` returns."""
        if state_name == "padding":  # Megatron's default checkpoint has this flag among the states.
            return
        state = self.state[param]
        is_remainder = state_name == _MASTER and self._keeps_remainder(param)
        # Megatron's checkpoints that can be resharded hold a remainder's integers in float32.
        if is_remainder and torch.equal(unscaled_state, unscaled_state.short()):
            unscaled_state = unscaled_state.short()
        if is_remainder != (unscaled_state.dtype == torch.int16):
            raise TypeError(
                f"{state_name} is {unscaled_state.dtype}, but it must be int16 exactly where "
                "store_param_remainders applies"
            )
        if state_name not in state:
            dtype = torch.int16 if is_remainder else self.name_to_dtype_map[state_name]
            state[state_name] = torch.empty_like(param, dtype=dtype)
        stored = local_part(state[state_name])
        self._scales[param, state_name] = steps.store_scaled(local_part(unscaled_state), stored)

    def initialize_state(self, param: Tensor, store_param_remainders: bool | None = None) -> None:
        """Give a parameter moments of 0, and its master copy if there is to be one.

        Args:
            param: The parameter.
            store_param_remainders: Accepted and ignored, since the constructor's argument decides.
        """
        for name in _MOMENTS:
            self.state[param][name] = torch.zeros_like(param, dtype=self.name_to_dtype_map[name])
            self._scales.pop((param, name), None)
        if self._keeps_remainder(param):
            self.state[param][_MASTER] = torch.zeros_like(param, dtype=torch.int16)
        elif self.master_weights:
            self.set_scaled_state(param, _MASTER, local_part(param).float())

    def state_dict(self) -> dict[str, Any]:
        """Return torch's form of the state, with each tensor as `get_unscaled_state` gives it."""
        saved = super().state_dict()
        for number, parameter in self._numbered(saved):
            saved["state"][number] = state = dict(saved["state"][number])
            for name, stored in state.items():
                if stored.dtype not in (torch.float32, torch.int16):
                    state[name] = torch.empty_like(stored, dtype=torch.float32)
                    local_part(state[name]).copy_(self.get_unscaled_state(parameter, name))
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load what `state_dict` gave. torch's own would round it to the parameters' dtypes."""
        super().load_state_dict(state_dict | {"state": {}})
        self._scales.clear()
        for number, parameter in self._numbered(state_dict):
            for name, values in state_dict["state"][number].items():
                if values is not None:
                    wide = values if values.dtype == torch.int16 else values.float()
                    self.set_scaled_state(parameter, name, wide.to(parameter.device))

    def step(self, closure: Callable[[], Any] | None = None, grad_scaler: Any = None) -> Any:
        """Update each parameter that has a gradient, and return the loss that `closure` gives.

        Args:
            closure: A function that computes the loss and the gradients again.
            grad_scaler: It must be `None`. Call `scaler.step(optimizer)`, which unscales first.
        """
        if grad_scaler is not None:
            refuse("grad_scaler in FusedAdam.step; call scaler.step(optimizer)")
        loss = loss_of(closure)
        for group in self.param_groups:
            group.setdefault("step", 0)
            group["step"] += 1
            for parameter in group["params"]:
                if not self.state[parameter]:
                    self.initialize_state(parameter)
            settings = group["lr"], group["betas"], group["eps"], group["weight_decay"]
            count = group["step"] if group["bias_correction"] else None
            rule = steps.AdamRule(*settings, bool(self.adam_w_mode), count)
            for batch in _batches(self._gradients_in(group)):
                self._update(rule, batch)
        return loss

    def _update(self, rule: steps.AdamRule, batch: _Pairs) -> None:
        for _, gradient in batch:
            self._check_dense(gradient)
        parameters = [parameter for parameter, _ in batch]
        weights = [self._wide_weight(parameter) for parameter in parameters]
        gradients = [local_part(gradient).float() for _, gradient in batch]
        moments = [[self.get_unscaled_state(p, name) for p in parameters] for name in _MOMENTS]
        steps.adam_step(rule, weights, gradients, *moments)
        for name, updated in zip(_MOMENTS, moments, strict=True):
            for parameter, moment in zip(parameters, updated, strict=True):
                if self.state[parameter][name].dtype != torch.float32:
                    self.set_scaled_state(parameter, name, moment)
        for parameter, weight in zip(parameters, weights, strict=True):
            self._store_weight(parameter, weight)

    def _wide_weight(self, parameter: Tensor) -> Tensor:
        if not self._follows_its_master(parameter):
            return local_part(parameter).float()
        master = self.get_unscaled_state(parameter, _MASTER)
        if master.dtype == torch.int16:
            return steps.join_remainder(local_part(parameter), master)
        return master

    def _store_weight(self, parameter: Tensor, weight: Tensor) -> None:
        if self._follows_its_master(parameter):
            master = local_part(self.state[parameter][_MASTER])
            if master.dtype == torch.int16:
                steps.split_remainder(weight, local_part(parameter), master)
                return
            if master.dtype != torch.float32:
                self.set_scaled_state(parameter, _MASTER, weight)
        if parameter.dtype != torch.float32:
            local_part(parameter).copy_(weight)

    def _follows_its_master(self, parameter: Tensor) -> bool:
        return self.master_weights and parameter.dtype != torch.float32

    def _keeps_remainder(self, parameter: Tensor) -> bool:
        return self.store_param_remainders and parameter.dtype == torch.bfloat16

    def _numbered(self, saved: dict[str, Any]) -> Iterator[tuple[int, Tensor]]:
        """Yield each parameter that has a state in `saved`, with its number there."""
        for stored, group in zip(saved["param_groups"], self.param_groups, strict=True):
            for number, parameter in zip(stored["params"], group["params"], strict=True):
                if number in saved["state"]:
                    yield number, parameter


def _batches(pairs: _Pairs) -> Iterator[_Pairs]:
    """Yield runs of parameters with their gradients, each run on one device and of bounded size."""
    batch: _Pairs = []
    elements = 0
    for parameter, gradient in pairs:
        if parameter.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise RuntimeError(
                f"FusedAdam takes float32, float16 and bfloat16 weights, not {parameter.dtype}"
            )
        if batch and (elements >= _ELEMENTS_AT_ONCE or parameter.device != batch[0][0].device):
            yield batch
            batch, elements = [], 0
        batch.append((parameter, gradient))
        elements += parameter.numel()
    if batch:
        yield batch
