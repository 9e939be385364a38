"""RMSNorm."""

import torch

from .define import define
from .dtypes import FLOATS
from .kernel import require


@define("(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)", differentiable=2)
def npu_rms_norm(input, gamma, epsilon=1e-6):
    require(input.dtype in FLOATS, f"the input is {input.dtype}")
    require(
        gamma.dtype in (input.dtype, torch.float32), f"{gamma.dtype} gamma, {input.dtype} input"
    )
    require(2 <= input.dim() <= 8, f"the input needs 2 to 8 axes, not {input.dim()}")
    fits = gamma.dim() > 0 and gamma.shape == input.shape[-gamma.dim() :]
    require(fits, f"gamma {gamma.shape} is not the trailing axes of {input.shape}")
    x = input.float()
    rstd = (x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (x * rstd * gamma.float()).to(input.dtype), rstd
