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
    """The mode, which a group of one turns off, the group's size, and this rank's features."""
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
    """`input @ weight.T`, in FP8 under `autocast`. Feature counts are those of all ranks."""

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
        fill = partial(nn.init.kaiming_uniform_, a=math.sqrt(5))
        initialize(self, "weight", fill, self._rng_state_tracker_function)

    def forward(self, input: Tensor) -> Tensor:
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
