"""The constructor that the `LayerNorm` and `RMSNorm` operations share."""

from collections.abc import Iterable
from typing import ClassVar

import torch

from compat.transformer_engine.pytorch._parameters import Device, initialize_norm, new_parameter
from compat.transformer_engine.pytorch.ops.op import BasicOperation


class Norm(BasicOperation):
    """The base of the norms, whose subclasses name their parameters."""

    _parameter_names: ClassVar[tuple[str, ...]]
    weight: torch.nn.Parameter

    def __init__(
        self,
        normalized_shape: Iterable[int] | int,
        *,
        eps: float = 1e-5,
        device: Device = None,
        dtype: torch.dtype | None = None,
        zero_centered_gamma: bool = False,
        sm_margin: int | dict[str, int] = 0,
    ) -> None:
        super().__init__()
        self.eps, self.zero_centered_gamma = eps, zero_centered_gamma
        shape = normalized_shape if isinstance(normalized_shape, Iterable) else [normalized_shape]
        sizes = {f"normalized_shape[{axis}]": size for axis, size in enumerate(shape)}
        for name in self._parameter_names:
            self.register_parameter(name, new_parameter(device, dtype, **sizes))
        if not self.weight.is_meta:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Make the scale 1 and any bias 0, moving parameters off the meta device first."""
        initialize_norm(self, "", self.zero_centered_gamma)

    def extra_repr(self) -> str:
        return f"{tuple(self.weight.shape)}, eps={self.eps}"
