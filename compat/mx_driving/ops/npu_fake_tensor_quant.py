"""Rounding to the steps of an integer format, under mx_driving's names."""

from torch import Tensor

from compat._base.exporting import refuse_onnx
from compat._ops.fp8.integer_steps import round_to_steps

__all__ = [
    "npu_fake_tensor_quant",
    "npu_fake_tensor_quant_inplace",
    "npu_fake_tensor_quant_with_axis",
]


def npu_fake_tensor_quant(
    inputs: Tensor,
    amax: Tensor,
    num_bits: int = 8,
    is_unsigned: bool = False,
    narrow_range: bool = True,
) -> Tensor:
    """Return `inputs` rounded to whole steps, in their own shape and dtype and with no gradient.

    Args:
        inputs: Floats of any shape.
        amax: One value, which the format's largest integer stands for.
        num_bits: The bits of the format.
        is_unsigned: Whether the largest integer takes the sign's bit too. Negative values stay.
        narrow_range: Whether the least integer is minus the largest, and not one below that.
    """
    return round_to_steps(inputs, amax, None, num_bits, is_unsigned, narrow_range)


def npu_fake_tensor_quant_inplace(
    inputs: Tensor,
    amax: Tensor,
    num_bits: int = 8,
    is_unsigned: bool = False,
    narrow_range: bool = True,
) -> Tensor:
    """Write `npu_fake_tensor_quant` into `inputs`, unseen by autograd, and return that tensor."""
    refuse_onnx("npu_fake_tensor_quant_inplace")
    inputs.detach().copy_(round_to_steps(inputs, amax, None, num_bits, is_unsigned, narrow_range))
    return inputs


def npu_fake_tensor_quant_with_axis(
    inputs: Tensor,
    amax: Tensor,
    axis: int,
    num_bits: int = 8,
    is_unsigned: bool = False,
    narrow_range: bool = True,
) -> Tensor:
    """Return `npu_fake_tensor_quant` with a value of `amax` for each place along `axis`."""
    return round_to_steps(inputs, amax, axis, num_bits, is_unsigned, narrow_range)
