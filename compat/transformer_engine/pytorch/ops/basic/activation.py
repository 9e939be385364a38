"""The activations, as operations.

A gated one cuts the last axis into halves `a` and `b`, and returns `f(a) * b`.
"""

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
    """The base of the activations, whose subclasses name the function and say if it is gated."""

    _function: ClassVar[str]
    _gated: ClassVar[bool] = False
    glu_interleave_size: int | None = None

    def __init__(self, *, cache_quantized_input: bool = False) -> None:
        super().__init__()
        self.cache_quantized_input = cache_quantized_input

    def forward(self, input: Tensor) -> Tensor:
        """Apply the activation.

        Args:
            input: A floating tensor, `[..., channels]`, which gets a gradient. A gated activation
                needs an even number of channels.

        Returns:
            A tensor of the same shape, or `[..., channels / 2]` from a gated activation. It has the
                input's dtype, or that of `torch.autocast`.
        """
        if self.cache_quantized_input:
            return with_quantized_input(self._activate, input)
        return self._activate(input)

    def _activate(self, input: Tensor) -> Tensor:
        return activation(input, self._function, self._gated, self.glu_interleave_size)


class GELU(_Activation):
    """An activation that computes GELU in its tanh form.

    That is `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function = "gelu"


class QGELU(_Activation):
    """An activation that computes quick GELU, `x * sigmoid(1.702 * x)`.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function = "qgelu"


class ReLU(_Activation):
    """An activation that computes `max(x, 0)`.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function = "relu"


class SReLU(_Activation):
    """An activation that computes squared ReLU, `max(x, 0) ** 2`.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function = "srelu"


class SiLU(_Activation):
    """An activation that computes `x * sigmoid(x)`.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function = "silu"


class GLU(_Activation):
    """A gated activation, `sigmoid(a) * b`, of the first and second halves of the last axis.

    The sigmoid takes the first half, where `torch.nn.GLU`'s takes the second.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function, _gated = "sigmoid", True


class GEGLU(_Activation):
    """A gated activation, `GELU(a) * b`, of the first and second halves of the last axis.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function, _gated = "gelu", True


class QGEGLU(_Activation):
    """A gated activation, `QGELU(a) * b`, of the first and second halves of the last axis.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function, _gated = "qgelu", True


class ReGLU(_Activation):
    """A gated activation, `ReLU(a) * b`, of the first and second halves of the last axis.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function, _gated = "relu", True


class SReGLU(_Activation):
    """A gated activation, `SReLU(a) * b`, of the first and second halves of the last axis.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
    """

    _function, _gated = "srelu", True


class SwiGLU(_Activation):
    """A gated activation, `SiLU(a) * b`, of the first and second halves of the last axis.

    Args:
        cache_quantized_input: Whether to keep the input for backward in FP8 (E4M3), which saves
            memory and makes the gradient coarser.
        glu_interleave_size: If given, the last axis instead alternates this many channels of `a`
            with as many of `b`, and its size must be a multiple of twice this.
    """

    _function, _gated = "silu", True

    def __init__(
        self, *, cache_quantized_input: bool = False, glu_interleave_size: int | None = None
    ) -> None:
        super().__init__(cache_quantized_input=cache_quantized_input)
        if glu_interleave_size is not None and glu_interleave_size < 1:
            raise ValueError(f"glu_interleave_size must be 1 or more, not {glu_interleave_size}")
        self.glu_interleave_size = glu_interleave_size
