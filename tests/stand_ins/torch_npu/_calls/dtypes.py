"""The numbers by which torch_npu's schemas name dtypes. torch turns a dtype into its own number."""

import torch

float8_e5m2 = 291
float8_e4m3fn = 292
float8_e8m0fnu = 293
float4_e2m1fn_x2 = 296

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
BY_NUMBER = {
    1: torch.int8,
    5: torch.float16,
    6: torch.float32,
    12: torch.int8,  # torch.qint8
    15: torch.bfloat16,
    23: torch.float8_e5m2,
    24: torch.float8_e4m3fn,
    float8_e5m2: torch.float8_e5m2,
    float8_e4m3fn: torch.float8_e4m3fn,
}


def largest(dtype):
    return (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max


def saturated(values, dtype):
    """Rounds to nearest even, and stops at the ends of the dtype's range."""
    if dtype.is_floating_point:
        return values.clamp(-largest(dtype), largest(dtype)).to(dtype)
    return values.round().clamp(-largest(dtype) - 1, largest(dtype)).to(dtype)
