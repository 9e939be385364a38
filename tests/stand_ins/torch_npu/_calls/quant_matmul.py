"""The product of two quantized matrices. It has no autograd."""

import math

import torch

from .. import simulator
from .define import define
from .dtypes import BY_NUMBER, FLOATS, FP8, float8_e8m0fnu, saturated
from .kernel import require


@define(
    "(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None, Tensor? pertoken_scale=None,"
    " Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None, int? x2_dtype=None,"
    " int? pertoken_scale_dtype=None, int? scale_dtype=None, int[]? group_sizes=None,"
    " Tensor? y_scale=None) -> Tensor"
)
def npu_quant_matmul(
    x1,
    x2,
    scale,
    *,
    offset=None,
    pertoken_scale=None,
    bias=None,
    output_dtype=None,
    x1_dtype=None,
    x2_dtype=None,
    pertoken_scale_dtype=None,
    scale_dtype=None,
    group_sizes=None,
    y_scale=None,
):
    if any(each is not None for each in (offset, x1_dtype, x2_dtype, y_scale)):
        raise NotImplementedError("offset, x1_dtype, x2_dtype and y_scale are not simulated")
    fp8 = x1.dtype in FP8 and x2.dtype in FP8
    require(fp8 or x1.dtype == x2.dtype == torch.int8, f"operands of {x1.dtype} and {x2.dtype}")
    for each in (x1, x2):
        require(2 <= each.dim() <= 6 and each.numel() > 0, f"an operand has shape {each.shape}")
        require(each.shape[-1] <= 65535, f"the last axis of {each.shape} is over 65535")
    require(x1.shape[-1] == x2.shape[-2], f"cannot multiply {x1.shape} by {x2.shape}")
    dtype = torch.int8 if output_dtype is None else BY_NUMBER.get(output_dtype)
    require(dtype in (torch.int8, *FLOATS), f"output_dtype is {output_dtype}")
    require(dtype != torch.float32 or simulator.is_950(), "a float32 result needs a 950")

    if scale_dtype is None and pertoken_scale_dtype is None:
        require(not any(group_sizes or ()), "group_sizes is simulated for MXFP8 alone")
        out = x1.float() @ x2.float() * _plain_scale(scale, x2.shape[-1])
        if pertoken_scale is not None:
            out = out * _plain_scale(pertoken_scale, x1.shape[-2])[:, None]
    else:
        require(fp8 and x1.dim() == x2.dim() == 2, "MXFP8 takes two FP8 matrices")
        require(scale_dtype == pertoken_scale_dtype == float8_e8m0fnu, "both scales must be E8M0")
        require(pertoken_scale is not None, "MXFP8 needs pertoken_scale")
        require(list(group_sizes or ()) == [1, 1, 32], f"group_sizes is {group_sizes}")
        out = _mx_rows(x1, pertoken_scale) @ _mx_rows(x2.T, scale.transpose(0, 1)).T
    if bias is not None:
        require(bias.shape == x2.shape[-1:], f"bias has shape {bias.shape}")
        require(bias.dtype in (torch.float32, dtype), f"{bias.dtype} bias for a {dtype} result")
        require(bias.dtype != torch.float16 or pertoken_scale is not None, "a float16 bias")
        out = out + bias
    return saturated(out, dtype) if dtype == torch.int8 else out.to(dtype)


def _plain_scale(scale, count):
    require(scale.dtype == torch.float32, f"a scale is {scale.dtype}")
    require(scale.shape in ((1,), (count,)), f"a scale has shape {scale.shape}")
    return scale


def _mx_rows(x, scale):
    """The values of a matrix whose blocks run along its rows."""
    rows, length = x.shape
    require(scale.element_size() == 1, f"an E8M0 scale is {scale.dtype}")
    require(scale.shape == (rows, math.ceil(length / 64), 2), f"{scale.shape} scales {x.shape}")
    if min(scale.shape[:2]) > 1:
        alike = (x.stride(0) < x.stride(1)) == (scale.stride(0) < scale.stride(1))
        require(alike, "an operand and its scale must be transposed alike")
    codes = scale.view(torch.uint8).flatten(1).float()
    factors = torch.where(codes == 255, math.nan, torch.exp2(codes - 127))
    return x.float() * factors.repeat_interleave(32, 1)[:, :length]
