"""The layer that joins a norm and a linear layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat.transformer_engine._missing import refuse
from compat.transformer_engine.pytorch._parameters import Device, Initializer, initialize_norm
from compat.transformer_engine.pytorch.module._split_linear import Split, SplitLinear

__all__ = ["LayerNormLinear"]


class LayerNormLinear(SplitLinear):
    """A layer that normalises the last axis and then applies a `Linear`, in FP8 under `autocast`.

    Beside that layer's parameters it has `layer_norm_weight` and `layer_norm_bias`, both
    `[in_features]`. Arguments that are not listed here are those of `Linear`, and the same ones are
    ignored.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis, over all ranks together.
        parallel_mode: `"column"` or `None`. `"row"` is not offered with more than one rank.
        eps: What the norm adds under its square root.
        normalization: `"LayerNorm"`, or `"RMSNorm"`, which has no `layer_norm_bias`.
        return_layernorm_output: Whether `forward` also returns the norm's output.
        return_layernorm_output_gathered: Whether that output is gathered from all ranks along axis
            0, under `sequence_parallel`.
        zero_centered_gamma: Whether the norm's scale is `1 + layer_norm_weight`, with that weight
            starting at 0.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-5,
        sequence_parallel: bool = False,
        fuse_wgrad_accumulation: bool = False,
        tp_group: Any = None,
        tp_size: int = 1,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        init_method: Initializer | None = None,
        bias: bool = True,
        normalization: str = "LayerNorm",
        return_bias: bool = False,
        params_dtype: torch.dtype | None = None,
        parallel_mode: str | None = None,
        return_layernorm_output: bool = False,
        return_layernorm_output_gathered: bool = False,
        parameters_split: Split = None,
        zero_centered_gamma: bool = False,
        device: Device = "cuda",
        ub_overlap_ag: bool = False,
        ub_overlap_rs: bool = False,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_wgrad: bool = False,
        ub_bulk_dgrad: bool = False,
        ub_name: str | None = None,
        delay_wgrad_compute: bool = False,
        symmetric_ar_type: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            1,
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
        if parallel_mode == "row" and self.tp_size > 1:
            refuse("parallel_mode='row' in LayerNormLinear, which would split the norm's axis")
        self._add_norm(
            in_features,
            normalization,
            eps,
            zero_centered_gamma,
            return_layernorm_output,
            return_layernorm_output_gathered,
        )
        self.ub_name = ub_name
        self._add_linear(in_features, out_features, parallel_mode, parameters_split, init_method)

    def reset_layer_norm_parameters(self) -> None:
        """Give the norm's weight and bias their first values, and leave the other parameters."""
        initialize_norm(self, "layer_norm_", self.zero_centered_gamma)

    def forward(
        self,
        inp: Tensor,
        is_first_microbatch: bool | None = None,
        fp8_output: bool | None = False,
        fp8_grad: bool | None = False,
    ) -> Any:
        """Normalise the last axis, multiply it by the weight, and add the bias.

        Args:
            inp: The input, `[..., in_features]`, which gets a gradient.
            is_first_microbatch: Whether this is a step's first microbatch. If true, backward
                overwrites `main_grad`, and weights are quantised and kept. If false, it adds to
                `main_grad`, and the kept weights serve. `None` adds, and keeps nothing.
            fp8_output: It must be false, since FP8 tensors are not offered.
            fp8_grad: It must be false, for the same reason.

        Returns:
            The output, `[..., out_features]` or this rank's share of the features, in the weight's
                dtype or that of `torch.autocast`. If they were asked for, it is a tuple in which
                the bias, not yet added, and then the norm's output, `[..., in_features]`, follow
                the output.
        """
        normed, parallel = self._normalize(inp, self._parallel(self.parallel_mode))
        output, bias = self._project(normed, parallel, is_first_microbatch, fp8_output or fp8_grad)
        return self._with_requested_extras(output, bias, normed)
