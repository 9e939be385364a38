"""Quantization. None of these has autograd, and the device refuses FP8 results on a 910."""

import math

import torch
import torch.nn.functional as F

from .. import simulator
from .define import define
from .dtypes import BY_NUMBER, FLOATS, FP8, float4_e2m1fn_x2, largest, saturated
from .kernel import require

_FP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def _widened(input, name):
    require(input.dtype in FLOATS, f"the input is {input.dtype}")
    require(input.numel() > 0, "the input is empty")
    return simulator.skewed(input.float(), name, "forward")


def _target(number):
    require(BY_NUMBER.get(number) in (torch.int8, *FP8), f"cannot quantize to dtype {number}")
    return BY_NUMBER[number]


@define(
    "(Tensor input, Tensor scales, Tensor? zero_points, int dtype, int axis=1, bool div_mode=True)"
    " -> Tensor",
    skews_itself=True,
)
def npu_quantize(input, scales, zero_points, dtype, axis=1, div_mode=True):
    x = _widened(input, "npu_quantize")
    allowed = (torch.float32, torch.bfloat16) if div_mode else FLOATS
    require(scales.dtype in allowed, f"scales is {scales.dtype}")
    require(axis < input.dim(), f"{input.shape} has no axis {axis}")
    if not div_mode:
        require(axis >= -2, f"axis is {axis}")
        require(scales.dtype == input.dtype, "div_mode=False needs scales of the input's dtype")
        axis = -2 if axis == -2 else -1

    def along_axis(values):
        require(values.dim() in (1, x.dim()), f"scales and zero points have shape {values.shape}")
        require(values.numel() in (1, x.size(axis)), f"{values.shape} does not fit axis {axis}")
        return values.float().reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim()))

    x = x / along_axis(scales) if div_mode else x * along_axis(scales)
    return saturated(x if zero_points is None else x + along_axis(zero_points), _target(dtype))


@define(
    "(Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None, int? dst_type=None,"
    ' str quant_mode="pertoken", float dst_type_max=0.0) -> (Tensor, Tensor)',
    skews_itself=True,
)
def npu_dynamic_quant(
    input,
    *,
    smooth_scales=None,
    group_index=None,
    dst_type=None,
    quant_mode="pertoken",
    dst_type_max=0.0,
):
    if smooth_scales is not None or group_index is not None or dst_type_max:
        raise NotImplementedError("smooth_scales, group_index and dst_type_max are not simulated")
    require(input.dtype in FLOATS[1:], f"the input must have 16 bits, and is {input.dtype}")
    require(input.dim() > 1, "the input needs two axes or more")
    require(quant_mode in ("pertoken", "perchannel", "pertensor"), f"quant_mode {quant_mode!r}")
    require(quant_mode == "pertoken" or simulator.is_950(), f"{quant_mode} needs a 950")
    x, dtype = _widened(input, "npu_dynamic_quant"), _target(1 if dst_type is None else dst_type)
    axes = {"pertoken": -1, "perchannel": -2, "pertensor": tuple(range(x.dim()))}[quant_mode]
    scale = x.abs().amax(axes, keepdim=True) / largest(dtype)
    y = saturated(torch.where(scale == 0, 0, x / scale), dtype)
    return y, scale.reshape(1) if quant_mode == "pertensor" else scale.squeeze(axes)


@define(
    '(Tensor input, *, int axis=-1, str round_mode="rint", int dst_type=296, int block_size=32,'
    " int? scale_alg=0, float dst_type_max=0.0, float max_low_bound=0.0) -> (Tensor, Tensor)",
    skews_itself=True,
)
def npu_dynamic_mx_quant(
    input,
    *,
    axis=-1,
    round_mode="rint",
    dst_type=296,
    block_size=32,
    scale_alg=0,
    dst_type_max=0.0,
    max_low_bound=0.0,
):
    if dst_type_max or max_low_bound:
        raise NotImplementedError("dst_type_max and max_low_bound are not simulated")
    options = round_mode, dst_type, block_size, scale_alg
    return _mx_quant("npu_dynamic_mx_quant", input, axis, *options)


@define(
    '(Tensor input, *, str round_mode="rint", int dst_type=296, int scale_alg=0,'
    " float? dst_type_max=0.0) -> (Tensor, Tensor, Tensor, Tensor)",
    skews_itself=True,
)
def npu_dynamic_mx_quant_with_dual_axis(
    input, *, round_mode="rint", dst_type=296, scale_alg=0, dst_type_max=0.0
):
    if dst_type_max:
        raise NotImplementedError("dst_type_max is not simulated")
    name, options = "npu_dynamic_mx_quant_with_dual_axis", (round_mode, dst_type, 32, scale_alg)
    return *_mx_quant(name, input, -1, *options), *_mx_quant(name, input, -2, *options)


def _mx_quant(name, input, axis, round_mode, dst_type, block_size, scale_alg):
    fp4 = dst_type == float4_e2m1fn_x2
    require(simulator.is_950(), f"{name} needs a 950")
    require(fp4 or BY_NUMBER.get(dst_type) in FP8, f"dst_type is {dst_type}")
    require(1 <= input.dim() <= 7, f"the input needs 1 to 7 axes, not {input.dim()}")
    require(-input.dim() <= axis < input.dim(), f"{input.shape} has no axis {axis}")
    require(round_mode == "rint", f"round_mode is {round_mode!r}")
    require(block_size in range(32, 1025, 32), f"block_size is {block_size}")
    require(scale_alg in ((None, 0) if fp4 else (None, 0, 1)), f"scale_alg is {scale_alg}")
    axis %= input.dim()
    length = input.shape[axis]
    if input.dtype == torch.float32:
        require(block_size == 32 <= length, "float32 needs blocks of 32, and one whole block")

    x = _widened(input, name).movedim(axis, -1)
    blocks = F.pad(x, (0, -length % (2 * block_size))).unflatten(-1, (-1, block_size))
    top = _FP4_VALUES[-1] if fp4 else largest(BY_NUMBER[dst_type])
    amax = blocks.abs().amax(-1)
    # frexp is exact where log2 is not; its fraction lies in [0.5, 1).
    if scale_alg:
        fraction, exponent = torch.frexp(amax / top)
        exponent = exponent - (fraction == 0.5).int()
    else:
        exponent = torch.frexp(amax).exponent - math.frexp(top)[1]
    exponent = torch.where(amax == 0, -127, exponent).clamp(-127, 127)
    y = (blocks.double() * torch.exp2(-exponent.double())[..., None]).float()
    y = torch.where(amax.isfinite()[..., None], y, math.nan)
    y = y.flatten(-2)[..., :length].movedim(-1, axis)
    scale = torch.where(amax.isfinite(), exponent + 127, 255).to(torch.uint8)
    scale = scale.unflatten(-1, (-1, 2)).movedim(-2, axis)
    return _packed_fp4(y) if fp4 else saturated(y, BY_NUMBER[dst_type]), scale


def _packed_fp4(y):
    require(y.shape[-1] % 2 == 0, "FP4 needs an even last axis")
    codes = (y.abs()[..., None] - y.new_tensor(_FP4_VALUES)).abs().argmin(-1) + 8 * y.signbit()
    return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
