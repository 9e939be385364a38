from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat.transformer_engine.pytorch._parameters import Device, Initializer
from compat.transformer_engine.pytorch.module._split_linear import Split, SplitLinear

__all__ = ["Linear"]


class Linear(SplitLinear):
    """`inp @ weight.T + bias`, in FP8 under `autocast`. Options that only tune speed do nothing."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        sequence_parallel: bool = False,
        fuse_wgrad_accumulation: bool = False,
        tp_group: Any = None,
        tp_size: int = 1,
        get_rng_state_tracker: Callable[[], Any] | None = None,
        rng_tracker_name: str | None = None,
        init_method: Initializer | None = None,
        bias: bool = True,
        return_bias: bool = False,
        params_dtype: torch.dtype | None = None,
        parallel_mode: str | None = None,
        parameters_split: Split = None,
        device: Device = "cuda",
        ub_overlap_ag: bool = False,
        ub_overlap_rs: bool = False,
        ub_overlap_rs_dgrad: bool = False,
        ub_bulk_dgrad: bool = False,
        ub_bulk_wgrad: bool = False,
        ub_name: str | None = None,
        delay_wgrad_compute: bool = False,
        symmetric_ar_type: str | None = None,
        save_original_input: bool = False,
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
            rng_tracker_name=rng_tracker_name,
        )
        self._add_linear(in_features, out_features, parallel_mode, parameters_split, init_method)

    def forward(
        self,
        inp: Tensor,
        is_first_microbatch: bool | None = None,
        fp8_output: bool | None = False,
        fp8_grad: bool | None = False,
    ) -> Any:
        """The output, or with `return_bias` the output without its bias, and the bias."""
        parallel = self._parallel(self.parallel_mode)
        output, bias = self._project(inp, parallel, is_first_microbatch, fp8_output or fp8_grad)
        return self._with_requested_extras(output, bias)
