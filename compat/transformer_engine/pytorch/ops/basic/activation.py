"""The activations. A gated one is f(first half) times the second half of the last axis."""

from typing import ClassVar

from torch import Tensor

from compat._ops.transformer.activation import activation, with_quantized_input
from compat.transformer_engine.pytorch.ops.op import BasicOperation

__all__ = [
    "GEGLU",
    "GELU",
    "GLU",
    "QGEGLU",
    "QGELU",
    "ReGLU",
    "ReLU",
    "SReGLU",
    "SReLU",
    "SiLU",
    "SwiGLU",
]


class _Activation(BasicOperation):
    _function: ClassVar[str]
    _gated: ClassVar[bool] = False
    glu_interleave_size: int | None = None

    def __init__(self, *, cache_quantized_input: bool = False) -> None:
        super().__init__()
        self.cache_quantized_input = cache_quantized_input

    def forward(self, input: Tensor) -> Tensor:
        if self.cache_quantized_input:
            return with_quantized_input(self._activate, input)
        return self._activate(input)

    def _activate(self, input: Tensor) -> Tensor:
        return activation(input, self._function, self._gated, self.glu_interleave_size)


class GELU(_Activation):
    """The tanh form."""

    _function = "gelu"


class QGELU(_Activation):
    _function = "qgelu"


class ReLU(_Activation):
    _function = "relu"


class SReLU(_Activation):
    _function = "srelu"


class SiLU(_Activation):
    _function = "silu"


class GLU(_Activation):
    _function, _gated = "sigmoid", True


class GEGLU(_Activation):
    _function, _gated = "gelu", True


class QGEGLU(_Activation):
    _function, _gated = "qgelu", True


class ReGLU(_Activation):
    _function, _gated = "relu", True


class SReGLU(_Activation):
    _function, _gated = "srelu", True


class SwiGLU(_Activation):
    """With `glu_interleave_size`, the last axis alternates so many channels of each half."""

    _function, _gated = "silu", True

    def __init__(
        self, *, cache_quantized_input: bool = False, glu_interleave_size: int | None = None
    ) -> None:
        super().__init__(cache_quantized_input=cache_quantized_input)
        if glu_interleave_size is not None and glu_interleave_size < 1:
            raise ValueError(f"glu_interleave_size must be 1 or more, not {glu_interleave_size}")
        self.glu_interleave_size = glu_interleave_size
