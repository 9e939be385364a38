"""The feed-forward block of a transformer, with the norm before it."""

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
    """A layer that applies a norm, a linear layer fc1, an activation and a linear layer fc2.

    It adds no residual. Both products are in FP8 under `autocast`. `fc1_weight` is
    `[ffn_hidden_size, hidden_size]`, with twice the rows for a gated activation, and `fc2_weight`
    is `[hidden_size, ffn_hidden_size]`. Each rank has its share of `ffn_hidden_size`.

    `seq_length`, `micro_batch_size` and `checkpoint` are accepted and ignored. Other arguments that
    are not listed here are those of `Linear`, and the same ones are ignored.

    Args:
        hidden_size: The size of the last axis of both input and output.
        ffn_hidden_size: The features that go into fc2, over all ranks together.
        eps: What the norm adds under its square root.
        normalization: `"LayerNorm"`, or `"RMSNorm"`, which has no `layer_norm_bias`.
        return_layernorm_output: Whether `forward` also returns the norm's output.
        return_layernorm_output_gathered: Whether that output is gathered from all ranks along axis
            0, under `sequence_parallel`.
        zero_centered_gamma: Whether the norm's scale is `1 + layer_norm_weight`, with that weight
            starting at 0.
        bias: Whether both linear layers learn a bias.
        return_bias: Whether `forward` returns fc2's bias beside the output, instead of adding it.
        init_method: A function that fills fc1's weight in place, with `Linear`'s default.
        output_layer_init_method: The same for fc2's weight.
        activation: The lower-case name of an activation in `ops`: `"gelu"`, `"qgelu"`, `"relu"`,
            `"srelu"` or `"silu"`, or the gated `"glu"`, `"geglu"`, `"qgeglu"`, `"reglu"`,
            `"sreglu"` or `"swiglu"`.
        activation_params: It must be `None` or empty.
        set_parallel_mode: Whether fc1 is column-parallel and fc2 row-parallel. `sequence_parallel`
            needs it.

    Raises:
        NotImplementedError: For `"clamped_swiglu"`, for `activation_params`, and for
            `sequence_parallel` over several ranks without `set_parallel_mode`.
    """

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
            delay_wgrad_compute=delay_wgrad_compute,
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
        """Apply the norm, fc1, the activation and fc2 to the last axis.

        Args:
            inp: The input, `[..., hidden_size]`, which gets a gradient.
            is_first_microbatch: Whether this is a step's first microbatch. If true, backward
                overwrites `main_grad`, and weights are quantised and kept. If false, it adds to
                `main_grad`, and the kept weights serve. `None` adds, and keeps nothing.

        Returns:
            The output, in the input's shape and in the weights' dtype or that of `torch.autocast`.
                If they were asked for, it is a tuple in which fc2's bias, not yet added, and then
                the norm's output follow the output.
        """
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
