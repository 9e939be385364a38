"""The `Linear` that Transformer Engine offers at its top level."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat.transformer_engine.pytorch._parameters import Device, Initializer
from compat.transformer_engine.pytorch.module._split_linear import Split, SplitLinear

__all__ = ["Linear"]


class Linear(SplitLinear):
    """A layer that computes `inp @ weight.T + bias`, in FP8 under `autocast`.

    `weight` is `[out_features, in_features]` and `bias` is `[out_features]`, or this rank's share
    of them. A checkpoint of `torch.nn.Linear` loads.

    `symmetric_ar_type`, `save_original_input` and every `ub_*` argument only tune speed or memory
    in the original, and are accepted and ignored.

    Args:
        in_features: The size of the input's last axis, over all ranks together.
        out_features: The size of the output's last axis, over all ranks together.
        sequence_parallel: Whether ranks also split axis 0 of a column-parallel layer's input, and
            of a row-parallel layer's output.
        fuse_wgrad_accumulation: Whether backward adds the weight's gradient to `weight.main_grad`,
            which the caller must set, instead of to `weight.grad`.
        tp_group: The process group among which the weight is split.
        tp_size: The size of that group, if it is to come later, by `set_tensor_parallel_group`.
        get_rng_state_tracker: A function that returns an object inside whose `fork()` the weight is
            filled.
        rng_tracker_name: The name to pass to that `fork`.
        init_method: A function that fills the weight in place. By default it is drawn from a normal
            distribution with a standard deviation of 0.023.
        bias: Whether to learn a bias, which starts at 0.
        return_bias: Whether `forward` returns the bias beside the output, instead of adding it.
        params_dtype: The parameters' dtype, by default torch's.
        parallel_mode: `"column"` splits the outputs among the ranks, `"row"` splits the inputs and
            sums the results, and `None` splits nothing.
        parameters_split: Names for equal parts of the outputs, or a dict from name to size. Each
            part is stored as `<name>_weight` and `<name>_bias`.
        device: The parameters' device. `"cuda"` and `None` mean `compat.device()`. On `"meta"`,
            they stay unfilled until `reset_parameters` is called.
        delay_wgrad_compute: Whether backward may leave the weight's gradient to `backward_dw`. It
            does once the layer has a hook from `register_wgrad_accumulation_and_reduce_hooks`.
        name: A label, which changes nothing.
    """

    save_original_input = False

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
            delay_wgrad_compute=delay_wgrad_compute,
            rng_tracker_name=rng_tracker_name,
        )
        self.save_original_input = save_original_input
        self.ub_name = ub_name
        self._add_linear(in_features, out_features, parallel_mode, parameters_split, init_method)

    def forward(
        self,
        inp: Tensor,
        is_first_microbatch: bool | None = None,
        fp8_output: bool | None = False,
        fp8_grad: bool | None = False,
    ) -> Any:
        """Multiply the last axis by the weight, and add the bias.

        Args:
            inp: The input, `[..., in_features]`, or this rank's share of the features if the layer
                is row-parallel. It is cast to the result's dtype, and gets a gradient.
            is_first_microbatch: Whether this is a step's first microbatch. If true, backward
                overwrites `main_grad`, and weights are quantised and kept. If false, it adds to
                `main_grad`, and the kept weights serve. `None` adds, and keeps nothing.
            fp8_output: It must be false, since FP8 tensors are not offered.
            fp8_grad: It must be false, for the same reason.

        Returns:
            The output, `[..., out_features]`, or this rank's share of the features if the layer is
                column-parallel. It has the weight's dtype, or that of `torch.autocast`. With
                `return_bias`, a pair of the output without its bias and the bias, which is empty if
                the layer has none.
        """
        parallel = self._parallel(self.parallel_mode)
        output, bias = self._project(inp, parallel, is_first_microbatch, fp8_output or fp8_grad)
        return self._with_requested_extras(output, bias)
