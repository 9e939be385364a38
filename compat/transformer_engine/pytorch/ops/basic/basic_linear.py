"""The operation that multiplies by a learned matrix, without a bias."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from compat._ops.transformer.collectives import group_size, share_of
from compat._ops.transformer.linear import MainGrad, Parallel, linear
from compat.transformer_engine.pytorch._parameters import Device, initialize, new_parameter
from compat.transformer_engine.pytorch.ops.op import BasicOperation

__all__ = ["BasicLinear"]


def split_features(
    mode: str | None, group: Any, in_features: int, out_features: int
) -> tuple[str | None, int, int, int]:
    """Return the parallel mode, the number of ranks, and one rank's input and output features.

    The mode becomes `None` for a group of one.
    """
    if mode not in (None, "column", "row"):
        raise ValueError(f"tensor_parallel_mode must be None, 'column' or 'row', not {mode!r}")
    size = 1 if mode is None else group_size(group)
    return (
        mode if size > 1 else None,
        size,
        share_of("in_features", in_features, size if mode == "row" else 1),
        share_of("out_features", out_features, size if mode == "column" else 1),
    )


class BasicLinear(BasicOperation):
    """An operation that computes `input @ weight.T`, in FP8 under `autocast`.

    `weight` is `[out_features, in_features]`, or this rank's share of it.

    Args:
        in_features: The size of the input's last axis, over all ranks together.
        out_features: The size of the output's last axis, over all ranks together.
        device: The parameters' device. `None` and `"cuda"` mean `compat.device()`. On `"meta"`,
            they are made and filled on `compat.device()` at the first call with a real input.
        dtype: The parameters' dtype, by default torch's.
        tensor_parallel_mode: `"column"` splits the outputs among the ranks, `"row"` splits the
            inputs and sums the results, and `None` splits nothing.
        tensor_parallel_group: Those ranks. `None` means the default group.
        sequence_parallel: Whether ranks also split axis 0 of the input in `"column"` mode, and of
            the output in `"row"` mode.
        rng_state_tracker_function: A function that returns an object inside whose `fork()` the
            weight is filled.
        accumulate_into_main_grad: Whether backward adds the weight's gradient to
            `weight.main_grad`, which the caller must set, instead of to `weight.grad`.
        userbuffers_options: Accepted and ignored.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        tensor_parallel_mode: str | None = None,
        tensor_parallel_group: Any = None,
        sequence_parallel: bool = False,
        rng_state_tracker_function: Callable[[], Any] | None = None,
        accumulate_into_main_grad: bool = False,
        userbuffers_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(matmuls=1)
        mode, size, local_in, local_out = split_features(
            tensor_parallel_mode, tensor_parallel_group, in_features, out_features
        )
        self.in_features, self.out_features = in_features, out_features
        self.local_in_features, self.local_out_features = local_in, local_out
        self.tensor_parallel_mode, self.tensor_parallel_size = mode, size
        self.tensor_parallel_group = tensor_parallel_group if mode else None
        self.sequence_parallel = sequence_parallel and mode is not None
        self._rng_state_tracker_function = rng_state_tracker_function
        self._accumulate_into_main_grad = accumulate_into_main_grad
        self.weight = new_parameter(device, dtype, out_features=local_out, in_features=local_in)
        if not self.weight.is_meta:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight as `torch.nn.Linear` does, moving it off the meta device first."""
        fill = partial(nn.init.kaiming_uniform_, a=math.sqrt(5))
        initialize(self, "weight", fill, self._rng_state_tracker_function)

    def forward(self, input: Tensor) -> Tensor:
        """Multiply the last axis by the weight.

        Args:
            input: A floating tensor, `[..., in_features]`, or this rank's share of the features in
                `"row"` mode. It gets a gradient.

        Returns:
            The product, `[..., out_features]`, or this rank's share of the features in `"column"`
                mode. It has the weight's dtype, or that of `torch.autocast`.
        """
        return self._multiply(input, None)

    def _multiply(self, input: Tensor, bias: Tensor | None) -> Tensor:
        self._materialize(self.weight, input)
        parallel = Parallel(
            self.tensor_parallel_mode, self.tensor_parallel_group, self.sequence_parallel
        )
        main_grad = MainGrad([self.weight]) if self._accumulate_into_main_grad else None
        return linear(input, self.weight, bias, self._fp8_plan(), parallel, main_grad)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"
