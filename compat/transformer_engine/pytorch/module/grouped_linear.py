"""`GroupedLinear`, the linear layer of a mixture of experts."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._joining import join
from compat._ops.experts.linear import KeptExperts, Settings, grouped_linear
from compat._ops.transformer.main_grad import MainGrad
from compat.transformer_engine.pytorch._parameters import Device, Initializer
from compat.transformer_engine.pytorch.module.base import TransformerEngineBaseModule

__all__ = ["GroupedLinear"]


class GroupedLinear(TransformerEngineBaseModule):
    """A linear layer for each expert, run together on rows that are sorted by expert.

    Expert `i` has `weight<i>`, `[out_features, in_features]`, and `bias<i>`, `[out_features]`. In
    FP8 each expert has its own scales. An expert without rows gets gradients of zero.

    `ub_name`, `save_original_input` and `use_grouped_tensor` only tune speed or memory in the
    original, and are accepted and ignored.

    Args:
        num_gemms: The number of experts.
        in_features: The size of the input's last axis, over all ranks together.
        out_features: The size of the output's last axis, over all ranks together.
        sequence_parallel: A mark for Megatron. The layer itself never communicates.
        fuse_wgrad_accumulation: Whether backward adds each weight's gradient to its `main_grad`,
            which the caller must set, instead of to its `grad`.
        tp_group: The process group among which the weights are split.
        tp_size: The size of that group, if the group is not given.
        get_rng_state_tracker: A function that returns an object inside whose `fork()` the weights
            are filled.
        rng_tracker_name: The name to pass to that `fork`.
        init_method: A function that fills a weight in place. By default it is drawn from a normal
            distribution with a standard deviation of 0.023.
        bias: Whether to learn biases, which start at 0. A layer split among ranks cannot.
        return_bias: Whether `forward` returns the biases beside the output, instead of adding them.
        params_dtype: The parameters' dtype, by default torch's.
        parallel_mode: `"column"` divides `out_features` among the ranks, and `"row"` divides
            `in_features`. The caller gathers or sums the results.
        device: The parameters' device. `"cuda"` and `None` mean `compat.device()`. On `"meta"`,
            they stay unfilled until `reset_parameters` is called.
        ub_overlap_rs: It must be false, as in the original.
        ub_overlap_ag: It must be false too.
        delay_wgrad_compute: Whether backward leaves the weights' gradients to `backward_dw`.
        single_grouped_weight: If true, it gives a warning, and the weights stay separate. A
            checkpoint with one `weight`, `[num_gemms, out_features, in_features]`, loads anyway.
        single_grouped_bias: The same, for the biases.
        name: A label, which changes nothing.
    """

    single_grouped_weight = False
    single_grouped_bias = False

    def __init__(
        self,
        num_gemms: int,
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
        device: Device = "cuda",
        ub_overlap_rs: bool = False,
        ub_overlap_ag: bool = False,
        ub_name: str | None = None,
        delay_wgrad_compute: bool = False,
        save_original_input: bool = False,
        single_grouped_weight: bool = False,
        single_grouped_bias: bool = False,
        name: str | None = None,
        use_grouped_tensor: bool | None = None,
    ) -> None:
        super().__init__(
            whole_number("num_gemms", num_gemms),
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
            delay_wgrad_compute=delay_wgrad_compute,
        )
        check_choice("parallel_mode", parallel_mode, ("column", "row", None))
        if ub_overlap_rs or ub_overlap_ag:
            raise ValueError("GroupedLinear takes neither ub_overlap_rs nor ub_overlap_ag")
        if bias and self.tp_size > 1:
            raise ValueError("a GroupedLinear with a tp_size over 1 needs bias=False")
        if single_grouped_weight or single_grouped_bias:
            warnings.warn(
                "compat ignores single_grouped_weight and single_grouped_bias, and keeps a "
                "parameter for each expert",
                stacklevel=2,
            )
        self.num_gemms, self.parallel_mode = num_gemms, parallel_mode
        self.in_features = self._share("in_features", in_features, "row")
        self.out_features = self._share("out_features", out_features, "column")
        self.params_dtype = params_dtype or torch.get_default_dtype()
        self.save_original_input = save_original_input
        self.use_grouped_tensor = bool(use_grouped_tensor)
        shape = self.out_features, self.in_features
        for expert in range(num_gemms):
            self._add_weight(f"weight{expert}", *shape, init_method, parallel_mode)
            self._add_bias(f"bias{expert}", self.out_features, parallel_mode)
        self._initialize_unless_meta()

    def forward(
        self,
        inp: Tensor,
        m_splits: Tensor | Sequence[int],
        is_first_microbatch: bool | None = None,
        out: Tensor | None = None,
        dgrad_out: Tensor | None = None,
    ) -> Any:
        """Multiply each expert's rows by its weight, and add its bias.

        Args:
            inp: The input, `[..., in_features]`, with all of one expert's rows before the next's.
            m_splits: Each expert's number of rows, as a list or as a tensor `[num_gemms]`. They
                must add up to the rows of `inp`. A tensor on an accelerator costs one wait.
            is_first_microbatch: With `fuse_wgrad_accumulation`, true makes backward overwrite
                `main_grad` instead of adding to it. In FP8, false uses the first microbatch's
                rounded weights again, unless torch has seen the weights change.
            out: A buffer `[rows, out_features]` that receives the output, and is returned.
            dgrad_out: A buffer `[rows, in_features]` that receives the input's gradient.

        Returns:
            The output, `[..., out_features]`, in the weights' dtype or that of `torch.autocast`.
                With `return_bias`, a pair of the output without biases and the list of biases,
                which are empty if the layer has none.
        """
        weights = self._of_each_expert("weight")
        fused = self.fuse_wgrad_accumulation
        first = self._fp8_plan()
        plans = [] if first is None else [first, *map(self._fp8_plan, range(1, self.num_gemms))]
        settings = Settings(
            plans=[plan for plan in plans if plan is not None],
            kept=self._kept_experts(is_first_microbatch),
            main_grad=MainGrad(weights, overwrite=bool(is_first_microbatch)) if fused else None,
            postpone=self._postpone if self.need_backward_dw() else None,
            out=out,
            dgrad_out=dgrad_out,
        )
        added = self._of_each_expert("bias") if self.apply_bias else []
        output = grouped_linear(inp, m_splits, weights, added, settings)
        return (output, self._biases_in(output.dtype)) if self.return_bias else output

    def _kept_experts(self, is_first_microbatch: bool | None) -> KeptExperts | None:
        """Return where the FP8 weights are kept, which a first microbatch starts afresh."""
        kept = self._kept_weights.pop(0, None)
        if is_first_microbatch is None:
            return None
        if is_first_microbatch or not isinstance(kept, KeptExperts):
            kept = KeptExperts()
        self._kept_weights[0] = kept
        return kept

    def _weights_by_matmul(self) -> list[list[Tensor]]:
        return [self._of_each_expert("weight")]

    def _share(self, name: str, features: int, mode: str) -> int:
        """Return this rank's share of the features, which are divided in that parallel mode."""
        ranks = self.tp_size if self.parallel_mode == mode else 1
        if features % ranks:
            raise ValueError(f"{name} is {features}, which tp_size, {ranks}, does not divide")
        return features // ranks

    def _of_each_expert(self, kind: str) -> list[Tensor]:
        # A module's own look-up takes as long as a small expert's product does.
        found = self._parameters
        names = self._initializers if kind == "weight" else self._bias_names
        return [found[name] if name in found else getattr(self, name) for name in names]  # type: ignore[misc]

    def _biases_in(self, dtype: torch.dtype) -> list[Tensor]:
        biases = self._of_each_expert("bias")
        if biases[0].dtype == dtype:
            return biases
        return list(join(biases).to(dtype).split([len(bias) for bias in biases]))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """Load as usual, but first take apart a `weight` or a `bias` that holds every expert's."""
        for kind in ("weight", "bias") if self.use_bias else ("weight",):
            if f"{prefix}{kind}" in state_dict and f"{prefix}{kind}0" not in state_dict:
                for expert, part in enumerate(state_dict.pop(f"{prefix}{kind}")):
                    state_dict[f"{prefix}{kind}{expert}"] = (
                        part.flatten() if kind == "bias" else part
                    )
        super()._load_from_state_dict(state_dict, prefix, *args)
