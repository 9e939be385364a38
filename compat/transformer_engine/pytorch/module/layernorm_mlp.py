from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._ops.transformer.activation import activation as activate
from compat._ops.transformer.collectives import share_of
from compat.transformer_engine._missing import refuse
from compat.transformer_engine.pytorch._parameters import Device, Initializer, initialize_norm
from compat.transformer_engine.pytorch.module.base import TransformerEngineBaseModule
from compat.transformer_engine.pytorch.ops.basic import activation as activations

__all__ = ["LayerNormMLP"]

_ACTIVATIONS = {name.lower(): getattr(activations, name) for name in activations.__all__}


class LayerNormMLP(TransformerEngineBaseModule):
    """A norm, fc1, an activation and fc2, with no residual."""

    fc1_weight: Tensor
    fc1_bias: Tensor
    fc2_weight: Tensor
    fc2_bias: Tensor

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        eps: float = 1e-5,
        sequence_parallel: bool = False,
        return_bias: bool = False,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        tp_group: Any = None,
        tp_size: int = 1,
        init_method: Initializer | None = None,
        bias: bool = True,
        normalization: str = "LayerNorm",
        activation: str = "gelu",
        activation_params: dict[str, Any] | None = None,
        output_layer_init_method: Initializer | None = None,
        fuse_wgrad_accumulation: bool = False,
        params_dtype: torch.dtype | None = None,
        return_layernorm_output: bool = False,
        return_layernorm_output_gathered: bool = False,
        seq_length: int | None = None,
        micro_batch_size: int | None = None,
        set_parallel_mode: bool = False,
        zero_centered_gamma: bool = False,
        device: Device = "cuda",
        ub_overlap_ag: bool = False,
        name: str | None = None,
        ub_overlap_rs: bool = False,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_dgrad: bool = False,
        ub_bulk_wgrad: bool = False,
        delay_wgrad_compute: bool = False,
        symmetric_ar_type: str | None = None,
        checkpoint: bool = False,
    ) -> None:
        super().__init__(
            2,
            name=name,
            device=device,
            params_dtype=params_dtype,
            bias=bias,
            return_bias=return_bias,
            tp_group=tp_group,
            tp_size=tp_size,
            sequence_parallel=sequence_parallel,
            fuse_wgrad_accumulation=fuse_wgrad_accumulation,
            get_rng_state_tracker=get_rng_state_tracker,
        )
        if activation == "clamped_swiglu" or activation_params:
            refuse("clamped_swiglu and activation_params")
        if activation not in _ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {', '.join(_ACTIVATIONS)}, not {activation!r}"
            )
        if self.sequence_parallel and not set_parallel_mode:
            refuse("sequence_parallel without set_parallel_mode")
        self.activation, self.set_parallel_mode = activation, set_parallel_mode
        self.size_per_partition = inner = share_of("ffn_hidden_size", ffn_hidden_size, self.tp_size)
        self._add_norm(
            hidden_size,
            normalization,
            eps,
            zero_centered_gamma,
            return_layernorm_output,
            return_layernorm_output_gathered,
        )
        rows = 2 * inner if _ACTIVATIONS[activation]._gated else inner
        self._add_weight("fc1_weight", rows, hidden_size, init_method, "column")
        self._add_bias("fc1_bias", rows, "column")
        self._add_weight("fc2_weight", hidden_size, inner, output_layer_init_method, "row")
        self._add_bias("fc2_bias", hidden_size, "row" if set_parallel_mode else None)
        self._initialize_unless_meta()

    def reset_layer_norm_parameters(self) -> None:
        """Give the norm's weight and bias their first values, and leave the other parameters."""
        initialize_norm(self, "layer_norm_", self.zero_centered_gamma)

    def forward(self, inp: Tensor, is_first_microbatch: bool | None = None) -> Any:
        """The output, followed by fc2's bias and the norm's output where those were asked for."""
        first, second = ("column", "row") if self.set_parallel_mode else (None, None)
        normed, parallel = self._normalize(inp, self._parallel(first))
        bias = self.fc1_bias if self.use_bias else None
        hidden = self._multiply(normed, [self.fc1_weight], bias, parallel, is_first_microbatch)
        kind = _ACTIVATIONS[self.activation]
        hidden = activate(hidden, kind._function, kind._gated)
        bias = self.fc2_bias if self.apply_bias else None
        output = self._multiply(
            hidden, [self.fc2_weight], bias, self._parallel(second), is_first_microbatch, matmul=1
        )
        return self._with_requested_extras(output, self.fc2_bias, normed)
