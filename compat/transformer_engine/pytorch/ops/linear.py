"""The operation that joins `BasicLinear` and `Bias`."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from compat.transformer_engine.pytorch._parameters import Device
from compat.transformer_engine.pytorch.ops.basic import AllReduce, BasicLinear, Bias, ReduceScatter
from compat.transformer_engine.pytorch.ops.basic.basic_linear import split_features
from compat.transformer_engine.pytorch.ops.op import BasicOperation, FusedOperation

__all__ = ["Linear"]


class Linear(FusedOperation):
    """An operation that computes `input @ weight.T + bias`, in FP8 under `autocast`.

    Its `state_dict` has `basic_ops.0.weight` and `basic_ops.1.bias`, and a checkpoint of
    `torch.nn.Linear` loads too. Arguments that are not listed here are those of `BasicLinear`.

    Args:
        in_features: The size of the input's last axis, over all ranks together.
        out_features: The size of the output's last axis, over all ranks together.
        bias: Whether to learn a bias, which starts at 0. In `"row"` mode each rank adds a bias of
            its own before the results are summed.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        tensor_parallel_mode: str | None = None,
        tensor_parallel_group: Any = None,
        sequence_parallel: bool = False,
        rng_state_tracker_function: Callable[[], Any] | None = None,
        accumulate_into_main_grad: bool = False,
    ) -> None:
        group = tensor_parallel_group
        mode, _, local_in, _ = split_features(
            tensor_parallel_mode, group, in_features, out_features
        )
        placed: dict[str, Any] = {"device": device, "dtype": dtype}
        matmul = BasicLinear(
            local_in,
            out_features,
            tensor_parallel_mode=None if mode == "row" else mode,
            tensor_parallel_group=group,
            sequence_parallel=sequence_parallel,
            rng_state_tracker_function=rng_state_tracker_function,
            accumulate_into_main_grad=accumulate_into_main_grad,
            **placed,
        )
        ops: list[BasicOperation] = [matmul]
        if bias:
            split = mode == "column"
            ops.append(
                Bias(out_features, tensor_parallel=split, tensor_parallel_group=group, **placed)
            )
        if mode == "row":
            ops.append(ReduceScatter(group) if sequence_parallel else AllReduce(group))
        super().__init__(ops)
        self._has_bias, self._reduces = bias, mode == "row"

    @property
    def weight(self) -> nn.Parameter:
        """This rank's weight, `[out_features, in_features]` or its share, which can be assigned."""
        return cast("BasicLinear", self.basic_ops[0]).weight

    @property
    def bias(self) -> nn.Parameter | None:
        """This rank's bias, `[out_features]` or its share, or `None` if the operation has none."""
        return cast("Bias", self.basic_ops[1]).bias if self._has_bias else None

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name == "bias" and value is None and not self._has_bias):
            super().__setattr__(name, value)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        """Register a parameter, handing `weight` and `bias` to the operations that hold them.

        Raises:
            ValueError: If `name` is `"bias"` and the operation was built without one.
        """
        if name == "bias" and not self._has_bias:
            raise ValueError("this Linear was built with bias=False")
        if name in ("weight", "bias"):
            owner = self.basic_ops[0 if name == "weight" else 1]
            owner.register_parameter(name, param)
        else:
            super().register_parameter(name, param)

    def forward(self, input: Tensor) -> Tensor:
        """Multiply the last axis by the weight and add the bias, rounding once.

        The shapes and the dtype are those of `BasicLinear.forward`.
        """
        if self.bias is not None:
            cast("Bias", self.basic_ops[1])._materialize(self.bias, input)
        output = cast("BasicLinear", self.basic_ops[0])._multiply(input, self.bias)
        return self.basic_ops[-1](output) if self._reduces else output

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """Load as usual, but take `torch.nn.Linear`'s keys too."""
        names = ["weight", "bias"] if self._has_bias else ["weight"]
        for index, name in enumerate(names):
            if prefix + name in state_dict:
                value = state_dict.pop(prefix + name)
                state_dict.setdefault(f"{prefix}basic_ops.{index}.{name}", value)
        super()._load_from_state_dict(state_dict, prefix, *args)
