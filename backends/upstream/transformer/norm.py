"""RMSNorm and LayerNorm by Transformer Engine."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat.backends._shared.vendor_autograd import with_safe_gradient
from compat.backends.upstream._libraries import transformer_engine
from compat.backends.upstream.transformer._engine import (
    engine_declines,
    engine_extension,
    engine_kernel,
    gives_way_if_mixed,
    in_one_dtype,
)


@engine_kernel(
    "rms_norm",
    declines=engine_declines,
    gives_way=lambda x, gamma, eps, dtype: gives_way_if_mixed(dtype, x, gamma),
)
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    y: Tensor = _Norm.apply(eps, *in_one_dtype(dtype, x, gamma))  # type: ignore[no-untyped-call]
    return with_safe_gradient(y).to(dtype)


@engine_kernel(
    "layer_norm",
    declines=engine_declines,
    gives_way=lambda x, gamma, bias, eps, dtype: gives_way_if_mixed(dtype, x, gamma, bias),
)
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    tensors = in_one_dtype(dtype, x, gamma, bias)
    y: Tensor = _Norm.apply(eps, *tensors)  # type: ignore[no-untyped-call]
    return with_safe_gradient(y).to(dtype)


class _Norm(torch.autograd.Function):
    """Runs LayerNorm if it is given a bias, and otherwise RMSNorm."""

    @staticmethod
    def forward(ctx: Any, eps: float, x: Tensor, gamma: Tensor, *bias: Tensor) -> Any:
        dtype = transformer_engine["pytorch.constants"].TE_DType[x.dtype]
        forward = engine_extension().layernorm_fwd if bias else engine_extension().rmsnorm_fwd
        with torch.cuda.device_of(x):
            y, mean, scale = forward(x, gamma, *bias, eps, None, None, dtype, 0, False)
        ctx.centred = bool(bias)
        ctx.save_for_backward(x, *([mean] if bias else []), scale, gamma)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backward = (
            engine_extension().layernorm_bwd if ctx.centred else engine_extension().rmsnorm_bwd
        )
        return None, *backward(grad.contiguous(), *ctx.saved_tensors, 0, False)
