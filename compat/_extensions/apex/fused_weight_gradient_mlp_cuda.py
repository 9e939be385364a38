"""apex's products that add a linear layer's weight gradient to a running total."""

from torch import Tensor

from compat._ops.transformer.weight_gradient import add_weight_gradient

__all__ = ["wgrad_gemm_accum_fp16", "wgrad_gemm_accum_fp32"]


def wgrad_gemm_accum_fp32(input: Tensor, d_output: Tensor, d_weight: Tensor) -> None:
    """Add `d_output.T @ input` to `d_weight`, which is float32 `[out, in]`.

    `input` is `[..., in]` and `d_output` is `[..., out]`, with the same leading axes.
    """
    add_weight_gradient(d_weight, d_output, input)


def wgrad_gemm_accum_fp16(input: Tensor, d_output: Tensor, d_weight: Tensor) -> None:
    """Do as `wgrad_gemm_accum_fp32` does, for a `d_weight` in float16 or bfloat16."""
    add_weight_gradient(d_weight, d_output, input)
