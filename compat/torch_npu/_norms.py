"""torch_npu's norms. Their statistics are in at least float32, and have no gradient."""

from torch import Tensor

from compat._ops.transformer.fusion_calls import (
    added,
    layer_norm_and_statistics,
    rms_norm_and_factor,
)


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Return `input * rstd * gamma` and `rstd`, which is `(mean(input ** 2) + epsilon) ** -0.5`.

    The mean is over the trailing axes that `gamma` has, and `rstd` has them with a size of 1.
    """
    return rms_norm_and_factor(input, gamma, epsilon)


def npu_gemma_rms_norm(
    input: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """Return what `npu_rms_norm` does for the scale `1 + gamma`."""
    return rms_norm_and_factor(input, gamma, epsilon, zero_centred=True)


def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the two results of `npu_rms_norm` for the sum of `x1` and `x2`, and then that sum."""
    x = added(x1, x2)
    return *rms_norm_and_factor(x, gamma, epsilon), x


def npu_add_layer_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float = 1e-5,
    additional_output: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return LayerNorm of `x1 + x2`, its means, its deviations' reciprocals, and that sum.

    The norm is over the trailing axes that `gamma` and `beta` have, and the statistics have them
    with a size of 1. The sum is right whatever `additional_output` is.
    """
    x = added(x1, x2)
    return *layer_norm_and_statistics(x, gamma, beta, epsilon), x
