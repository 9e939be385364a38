"""The FP8 recipes, which say how `autocast` scales a matrix before rounding it to 8 bits.

An amax is the largest absolute value of a matrix or of a block. As in the original, a recipe drops
any keyword that it does not know, but here with a warning.

`CustomRecipe` and `NVFP4BlockScaling` are not offered, and are placeholders.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

import inspect
import os
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from enum import Enum
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from compat.transformer_engine._missing import missing_names, refuse

__all__ = [
    "DelayedScaling",
    "Float8BlockScaling",
    "Float8CurrentScaling",
    "Format",
    "MMParams",
    "MXFP8BlockScaling",
    "QParams",
    "Recipe",
]


_NOT_OFFERED = {
    "fp8_dpa": "fp8_dpa; in Megatron, turn off fp8_dot_product_attention",
    "fp8_mha": "fp8_mha; in Megatron, turn off fp8_multi_head_attention",
    "backward_override": "backward_override",
    "enable_2d_quantization": "enable_2d_quantization",
}


class _Limits(NamedTuple):
    """The largest values of a format, in the forward pass and in backward."""

    max_fwd: float
    max_bwd: float


class Format(Enum):
    """The number formats that a recipe can name.

    Each member's `value` has `max_fwd` and `max_bwd`, its largest numbers in the two passes.

    Attributes:
        E2M1: A 4-bit format, which every recipe here refuses.
        E4M3: 4 exponent bits and 3 fraction bits, up to 448, for all three matrices.
        E5M2: 5 exponent bits and 2 fraction bits, up to 57344. Recipes refuse it on its own.
        HYBRID: E4M3 for inputs and weights, and E5M2 for gradients.
    """

    E2M1 = _Limits(6, 6)
    E4M3 = _Limits(448, 448)
    E5M2 = _Limits(57344, 57344)
    HYBRID = _Limits(448, 57344)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return getattr, (Format, self.name)


@dataclass(frozen=True)
class MMParams:
    """The options of one matrix product.

    Args:
        use_split_accumulator: Whether a GPU must sum in float32. Otherwise it may shorten the
            partial sums of a bfloat16 result, which is quicker. Other devices never do.
    """

    use_split_accumulator: bool = True


@dataclass(frozen=True)
class QParams:
    """How `Float8BlockScaling` chooses the scales of one kind of matrix.

    Args:
        power_2_scale: Whether to round each scale down to a power of two.
        amax_epsilon: The least value that an amax is taken to have.
        random_hadamard_transform: An option of NVFP4, which no recipe here reads.
        stochastic_rounding: The same.
        fp4_2d_quantization: The same.
    """

    power_2_scale: bool = False
    amax_epsilon: float = 0.0
    random_hadamard_transform: bool = False
    stochastic_rounding: bool = False
    fp4_2d_quantization: bool = False


class Recipe:
    """The base of the FP8 recipes, whose class methods tell one kind from another."""

    fp8_format: Format

    @classmethod
    def delayed(cls) -> bool:
        """Return whether this is a `DelayedScaling`."""
        return issubclass(cls, DelayedScaling)

    @classmethod
    def float8_current_scaling(cls) -> bool:
        """Return whether this is a `Float8CurrentScaling`."""
        return issubclass(cls, Float8CurrentScaling)

    @classmethod
    def float8_per_tensor_scaling(cls) -> bool:
        """Return whether each matrix has one scale, as in delayed and current scaling."""
        return cls.delayed() or cls.float8_current_scaling()

    @classmethod
    def mxfp8(cls) -> bool:
        """Return whether this is an `MXFP8BlockScaling`."""
        return issubclass(cls, MXFP8BlockScaling)

    @classmethod
    def float8_block_scaling(cls) -> bool:
        """Return whether this is a `Float8BlockScaling`."""
        return issubclass(cls, Float8BlockScaling)

    @classmethod
    def nvfp4(cls) -> bool:
        """Return `False`, since `NVFP4BlockScaling` is not offered."""
        return False

    @classmethod
    def custom(cls) -> bool:
        """Return `False`, since `CustomRecipe` is not offered."""
        return False

    def _check(self) -> None:
        """Raise for a bad or unoffered setting. `autocast` calls it too, since fields change."""
        if self.fp8_format not in (Format.E4M3, Format.HYBRID):
            raise ValueError(f"fp8_format must be E4M3 or HYBRID, not {self.fp8_format!r}")
        for option, description in _NOT_OFFERED.items():
            if getattr(self, option, None):
                refuse(description)

    def __getstate__(self) -> dict[str, Any]:
        """Give the format by name, since Megatron's unpickler refuses a class of compat's."""
        attributes = vars(self).copy()
        if isinstance(attributes.get("fp8_format"), Format):
            attributes["fp8_format"] = self.fp8_format.name
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Restore a pickled recipe, whose format may be given by name."""
        vars(self).update(attributes)
        if isinstance(attributes.get("fp8_format"), str):
            self.fp8_format = Format[attributes["fp8_format"]]


# Megatron and accelerate give these to every recipe, and the original reads none of them.
_HARMLESS = {"device", "params_dtype", "interval", "override_linear_precision"}
_RecipeClass = TypeVar("_RecipeClass", bound=type[Recipe])


def _dropping_unknown_keywords(recipe: _RecipeClass) -> _RecipeClass:
    """Let a recipe take any keyword, as the original does, but warn of a likely misspelling."""
    strict = recipe.__init__
    known = inspect.signature(strict).parameters

    @wraps(strict)
    def lenient(self: Recipe, *args: Any, **kwargs: Any) -> None:
        if unknown := sorted(kwargs.keys() - known.keys() - _HARMLESS):
            warnings.warn(
                f"{recipe.__name__} ignores {', '.join(unknown)}, which it does not know",
                stacklevel=2,
            )
        strict(self, *args, **{name: value for name, value in kwargs.items() if name in known})

    recipe.__init__ = lenient  # type: ignore[assignment, method-assign]
    return recipe


@_dropping_unknown_keywords
@dataclass
class DelayedScaling(Recipe):
    """A recipe with one scale for each matrix, chosen from its amaxes in earlier steps.

    The scale starts at 1, and then is the format's largest value over `amax * 2**margin`. Those of
    input and weight are updated on leaving the outermost `autocast`, and the gradient's after
    backward. Each layer saves its history in its `state_dict`.

    Args:
        margin: The powers of two to leave free above the amax, between -128 and 128.
        fp8_format: `Format.HYBRID` or `Format.E4M3`.
        amax_history_len: How many steps' amaxes to keep.
        amax_compute_algo: How to choose from the history: `"max"`, `"most_recent"`, or a function
            from `[amax_history_len, matrices]`, newest in row 0, to `[matrices]`.
        scaling_factor_compute_algo: A function `(amax, scale, fp8_max, recipe)` that returns the
            new scales, in place of the rule above. Both tensors are `[matrices]`.
        reduce_amax: Whether to take each amax's maximum over the processes of `autocast`'s group.
            Every rank must then run the same layers in the same order.
        fp8_dpa: It must be false, since FP8 attention is not offered.
        fp8_mha: It must be false, for the same reason.
        backward_override: It must be `None`.
        interval: An option of Transformer Engine 1, which must not be over 1.
        override_linear_precision: An option of Transformer Engine 1, which must be all false.

    Raises:
        ValueError: If an argument is out of range.
        NotImplementedError: If an option that is not offered is set.
    """

    margin: int = 0
    fp8_format: Format = Format.HYBRID
    amax_history_len: int = 1024
    amax_compute_algo: str | Callable[..., Any] = "max"
    scaling_factor_compute_algo: Callable[..., Any] | None = None
    reduce_amax: bool = True
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: str | None = None
    _: KW_ONLY
    # Options of release 1, which Megatron still passes.
    interval: InitVar[int] = 1
    override_linear_precision: InitVar[tuple[bool, ...]] = (False, False, False)

    def __post_init__(self, interval: int, override_linear_precision: tuple[bool, ...]) -> None:
        if interval > 1:
            refuse("interval")
        if any(override_linear_precision):
            refuse("override_linear_precision")
        self._check()

    def _check(self) -> None:
        super()._check()
        if not (isinstance(self.amax_history_len, int) and self.amax_history_len >= 1):
            raise ValueError(f"amax_history_len must be 1 or more, not {self.amax_history_len!r}")
        if not abs(self.margin) < 128:
            raise ValueError(f"margin must be between -128 and 128, not {self.margin!r}")
        algorithm = self.amax_compute_algo
        if not callable(algorithm) and algorithm not in ("max", "most_recent"):
            raise ValueError(
                f"amax_compute_algo must be 'max', 'most_recent' or a function, not {algorithm!r}"
            )


@_dropping_unknown_keywords
@dataclass
class Float8CurrentScaling(Recipe):
    """A recipe with one scale for each matrix, which takes its amax to the format's largest value.

    Args:
        use_power_2_scales: Whether to round each scale down to a power of two.
        fp8_format: `Format.HYBRID` or `Format.E4M3`.
        fp8_gemm_fprop: The options of the product that gives the output.
        fp8_gemm_dgrad: Those of the product that gives the input's gradient.
        fp8_gemm_wgrad: Those of the product that gives the weight's gradient.
        fp8_dpa: It must be false, since FP8 attention is not offered.
        fp8_mha: It must be false, for the same reason.
        backward_override: It must be `None`.

    Raises:
        ValueError: If an argument is out of range.
        NotImplementedError: If an option that is not offered is set.
    """

    use_power_2_scales: bool = False
    fp8_format: Format = Format.HYBRID
    fp8_gemm_fprop: MMParams = MMParams(use_split_accumulator=False)
    fp8_gemm_dgrad: MMParams = MMParams()
    fp8_gemm_wgrad: MMParams = MMParams()
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: str | None = None

    def __post_init__(self) -> None:
        self._check()


@_dropping_unknown_keywords
@dataclass
class MXFP8BlockScaling(Recipe):
    """A recipe that scales each block of 32 values along the summed axis by a power of two.

    Args:
        margin: Accepted and ignored.
        fp8_format: `Format.HYBRID` or `Format.E4M3`.
        fp8_dpa: It must be false, since FP8 attention is not offered.
        fp8_mha: It must be false, for the same reason.
        backward_override: It must be `None`.
        enable_2d_quantization: It must be false.
        scale_rounding: How a block's exponent is rounded. `"up"` is NVIDIA's rule, under which the
            amax always fits. `"down"` is Ascend's, which can clip it. This option is compat's own.

    Raises:
        ValueError: If an argument is out of range.
        NotImplementedError: If an option that is not offered is set.
    """

    margin: int = 0
    fp8_format: Format = Format.E4M3
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: str | None = None
    enable_2d_quantization: bool = False
    _: KW_ONLY
    scale_rounding: str = "up"

    def __post_init__(self) -> None:
        self._check()

    def _check(self) -> None:
        super()._check()
        if self.scale_rounding not in ("up", "down"):
            raise ValueError(f"scale_rounding must be 'up' or 'down', not {self.scale_rounding!r}")


@_dropping_unknown_keywords
@dataclass
class Float8BlockScaling(Recipe):
    """A recipe with a scale for each tile of 1 by 128 values along the summed axis, or 128 by 128.

    A scale takes its tile's amax to the format's largest value. The attributes `fp8_quant_fwd_inp`,
    `fp8_quant_fwd_weight` and `fp8_quant_bwd_grad` are each matrix's `QParams`, and may be set.

    Args:
        use_f32_scales: Whether to leave the scales as they are, and not round them down to powers
            of two. It is true by default if `NVTE_FP8_BLOCK_SCALING_FP32_SCALES` was 1 on import.
        fp8_format: `Format.HYBRID` or `Format.E4M3`.
        x_block_scaling_dim: The input's tiles: 1 for 1 by 128, and 2 for 128 by 128.
        w_block_scaling_dim: The same for the weight.
        grad_block_scaling_dim: The same for the output's gradient. At most one of the three is 2.
        fp8_gemm_fprop: Accepted and ignored, since the tiles' products are summed in float32.
        fp8_gemm_dgrad: The same.
        fp8_gemm_wgrad: The same.
        fp8_dpa: It must be false, since FP8 attention is not offered.
        fp8_mha: It must be false, for the same reason.
        backward_override: It must be `None`.

    Raises:
        ValueError: If an argument is out of range.
        NotImplementedError: If an option that is not offered is set.
    """

    use_f32_scales: bool = os.getenv("NVTE_FP8_BLOCK_SCALING_FP32_SCALES", "0") == "1"
    fp8_format: Format = Format.E4M3
    x_block_scaling_dim: int = 1
    w_block_scaling_dim: int = 2
    grad_block_scaling_dim: int = 1
    fp8_gemm_fprop: MMParams = MMParams()
    fp8_gemm_dgrad: MMParams = MMParams()
    fp8_gemm_wgrad: MMParams = MMParams()
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: str | None = None

    fp8_quant_fwd_inp = QParams(power_2_scale=True)
    fp8_quant_fwd_weight = QParams(power_2_scale=True)
    fp8_quant_bwd_grad = QParams(power_2_scale=True)

    def __post_init__(self) -> None:
        if self.use_f32_scales:
            self.fp8_quant_fwd_inp, self.fp8_quant_fwd_weight, self.fp8_quant_bwd_grad = (
                replace(options, power_2_scale=False) for _, options in self._tiles()
            )
        self._check()

    def _tiles(self) -> list[tuple[int, QParams]]:
        """Return the axes of a tile and the options, for the input, the weight and the gradient."""
        return [
            (self.x_block_scaling_dim, self.fp8_quant_fwd_inp),
            (self.w_block_scaling_dim, self.fp8_quant_fwd_weight),
            (self.grad_block_scaling_dim, self.fp8_quant_bwd_grad),
        ]

    def _check(self) -> None:
        super()._check()
        axes = [axes for axes, _ in self._tiles()]
        if not set(axes) <= {1, 2} or axes.count(2) > 1:
            raise ValueError(
                "x_block_scaling_dim, w_block_scaling_dim and grad_block_scaling_dim must be 1, "
                f"but for at most one that is 2, not {axes}"
            )
        for _, options in self._tiles():
            if not 0 <= options.amax_epsilon <= 1e38:
                raise ValueError(f"amax_epsilon must be from 0 to 1e38, not {options.amax_epsilon}")


__getattr__ = missing_names(__name__, "CustomRecipe NVFP4BlockScaling", Recipe)
