"""The FP8 recipes, which say how scales are chosen."""

from collections.abc import Callable
from dataclasses import KW_ONLY, InitVar, dataclass
from enum import Enum
from typing import Any, NamedTuple

from compat.transformer_engine._missing import missing_names, refuse

__all__ = [
    "DelayedScaling",
    "Float8CurrentScaling",
    "Format",
    "MMParams",
    "MXFP8BlockScaling",
    "Recipe",
]


class _Limits(NamedTuple):
    max_fwd: float
    max_bwd: float


class Format(Enum):
    """HYBRID is E4M3 for inputs and weights, and E5M2 for gradients."""

    E2M1 = _Limits(6, 6)
    E4M3 = _Limits(448, 448)
    E5M2 = _Limits(57344, 57344)
    HYBRID = _Limits(448, 57344)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return getattr, (Format, self.name)


@dataclass(frozen=True)
class MMParams:
    """It changes nothing here, where sums are always float32."""

    use_split_accumulator: bool = True


class Recipe:
    fp8_format: Format

    @classmethod
    def delayed(cls) -> bool:
        return issubclass(cls, DelayedScaling)

    @classmethod
    def float8_current_scaling(cls) -> bool:
        return issubclass(cls, Float8CurrentScaling)

    @classmethod
    def float8_per_tensor_scaling(cls) -> bool:
        return cls.delayed() or cls.float8_current_scaling()

    @classmethod
    def mxfp8(cls) -> bool:
        return issubclass(cls, MXFP8BlockScaling)

    @classmethod
    def float8_block_scaling(cls) -> bool:
        return False

    @classmethod
    def nvfp4(cls) -> bool:
        return False

    @classmethod
    def custom(cls) -> bool:
        return False

    def _check(self) -> None:
        if self.fp8_format not in (Format.E4M3, Format.HYBRID):
            raise ValueError(f"fp8_format must be E4M3 or HYBRID, not {self.fp8_format!r}")
        for option in ("fp8_dpa", "fp8_mha", "backward_override", "enable_2d_quantization"):
            if getattr(self, option, None):
                refuse(option)


@dataclass
class DelayedScaling(Recipe):
    """One scale for each matrix, chosen from its largest values in earlier steps."""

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


@dataclass
class Float8CurrentScaling(Recipe):
    """One scale for each matrix, chosen from its largest value now."""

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


@dataclass
class MXFP8BlockScaling(Recipe):
    """A power of two for each block of 32 values, rounded "up" (NVIDIA) or "down" (Ascend).

    `margin` changes nothing, as in Transformer Engine.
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


__getattr__ = missing_names(
    __name__, "CustomRecipe Float8BlockScaling NVFP4BlockScaling QParams", Recipe
)
