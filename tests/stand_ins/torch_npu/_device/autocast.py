"""Autocast for the common ops: products go to 16 bits, and sensitive ops to float32."""

import torch
from torch._C import DispatchKey, DispatchKeySet

from . import memory

_LOWERED = [
    *("addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "einsum", "linear", "matmul"),
    *("mm", "mv", "conv1d", "conv2d", "conv3d", "convolution", "conv_transpose1d"),
    *("conv_transpose2d.input", "conv_transpose3d.input", "prelu", "scaled_dot_product_attention"),
]
_RAISED = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "logsumexp", "reciprocal", "rsqrt"),
    *("pow.Scalar", "pow.Tensor_Scalar", "pow.Tensor_Tensor", "softplus", "group_norm"),
    *("layer_norm", "native_layer_norm", "l1_loss", "mse_loss", "nll_loss", "smooth_l1_loss"),
    *("cumprod", "cumsum", "log_softmax.int", "softmax.int", "sum", "sum.dim_IntList"),
]
_KEY = DispatchKeySet(DispatchKey.AutocastPrivateUse1)
_everything = torch.library.Library("_", "IMPL")
_aten = torch.library.Library("aten", "IMPL")


def register():
    _everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in _LOWERED + _RAISED:
        _aten.m.impl(name, "AutocastPrivateUse1", _kernel(name, name in _LOWERED), False)


def _kernel(name, lowered):
    packet, _, overload = name.partition(".")

    def kernel(*args, **kwargs):
        dtype = torch.get_autocast_dtype("npu") if lowered else torch.float32

        def cast(each):
            return each.to(dtype) if memory.is_npu(each) and each.is_floating_point() else each

        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        with torch._C._ExcludeDispatchKeyGuard(_KEY):
            kwargs = {key: memory.mapped(cast, value) for key, value in kwargs.items()}
            return op(*memory.mapped(cast, args), **kwargs)

    return memory.untraced(kernel)
