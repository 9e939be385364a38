"""Sparse convolution by spconv, as implicit GEMM or by its native algorithm."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base import tf32
from compat._base.precision import widen
from compat.backends._shared.sparse.repeats import over_first_rows
from compat.backends._shared.vendor_autograd import with_safe_gradient
from compat.backends.geometry import Geometry
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import spconv
from compat.backends.upstream.sparse._limits import (
    GEOMETRY_LIMITS,
    HAS_CHANNELS,
    HAS_ROWS,
    LAYERS_AFTER_TRITON,
    SPCONV_DTYPES,
    declines_without_cuda,
)
from compat.backends.upstream.sparse._tables import (
    Pairs,
    in_our_order,
    prefers_implicit_gemm,
    safely_on,
    tables_of,
)

_tf32_passed_on = False


def _uses_tf32(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> bool:
    # The real switch may have been set directly, and the native algorithm calls torch's matmul.
    real_switch = getattr(spconv["constants"], "SPCONV_ALLOW_TF32", False)
    return bool(geometry._hints.tf32 or real_switch or tf32.in_matmuls(features))


@backend.kernel(
    "sparse_conv",
    needs=spconv,
    declines=declines_without_cuda,
    dtypes=SPCONV_DTYPES,
    limits=[*GEOMETRY_LIMITS, HAS_CHANNELS, HAS_ROWS],
    uses_tf32=_uses_tf32,
    **LAYERS_AFTER_TRITON,
)
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    subm, tables = geometry.kind == "submanifold", tables_of(geometry)
    if subm and geometry.window.volume == 1:
        return torch.nn.functional.linear(features, weight.flatten(1), bias)
    implicit = prefers_implicit_gemm(geometry)
    training = torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)
    pairs, repeats, dtype = tables.pairs(implicit, training), tables.repeats, features.dtype
    _pass_on_tf32(geometry._hints.tf32)
    if not implicit:  # The native algorithm rounds after every tap.
        features, weight = widen(features), widen(weight)

    def convolve(rows: Tensor, count: int) -> Tensor:
        filters = weight if implicit else _in_the_native_layout(weight)
        arguments = rows.contiguous(), filters.contiguous(), pairs, count, inverse, subm
        if implicit:
            return with_safe_gradient(_implicit_gemm(*arguments, training))
        output: Tensor = _NativeConvolution.apply(*arguments)  # type: ignore[no-untyped-call]
        return with_safe_gradient(output)

    firsts, places = repeats or (None, None)
    sites = len(geometry.in_indices if firsts is None else firsts)
    if subm:
        centre = weight.flatten(1, -2)[:, geometry.window.volume // 2].T
        output = over_first_rows(lambda rows: convolve(rows, sites), features, centre, repeats)
    elif inverse:
        output = convolve(features.index_select(0, pairs.rank), sites)
        output = output if places is None else output.index_select(0, places)
    else:
        if places is not None:
            features = features.new_zeros(sites, features.shape[1]).index_add(0, places, features)
        output = in_our_order(convolve(features, len(pairs.out_sites)), pairs)
    return (output if bias is None else output + bias).to(dtype)


def _pass_on_tf32(allowed: bool) -> None:
    """Follow changes of the facade's TF32 switch, and otherwise leave the real one as it is."""
    global _tf32_passed_on
    if allowed != _tf32_passed_on:
        spconv["constants"].SPCONV_ALLOW_TF32 = _tf32_passed_on = allowed


def _in_the_native_layout(weight: Tensor) -> Tensor:
    """Return the weight as spconv's native algorithm takes it.

    Before 2.2, that is `[*kernel, out, in]` or `[*kernel, in, out]`.
    """
    constants = spconv["constants"]
    if getattr(constants, "ALL_WEIGHT_IS_KRSC", False):
        return weight
    return weight.movedim(0, -1 if constants.FILTER_HWIO else -2)


def _implicit_gemm(
    features: Tensor,
    weight: Tensor,
    pairs: Pairs,
    count: int,
    inverse: bool,
    subm: bool,
    training: bool,
) -> Tensor:
    _, _, *tables, masks = pairs.parts
    # Each table comes as its forward form, then its backward form.
    forward, backward = tables[::2], tables[1::2]
    if inverse:
        forward, backward = backward, forward
        tables[::2], tables[1::2] = forward, backward
    ops = spconv["pytorch.ops"]
    settings = count, masks, training, subm, ops.CUDAKernelTimer(False), True
    with safely_on(features.device):
        if training:
            function = spconv["pytorch.functional"].implicit_gemm
            return cast("Tensor", function(features, weight, *tables, *settings))
        return cast("Tensor", ops.implicit_gemm(features, weight, *forward, *settings)[0])


class _NativeConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        pairs: Pairs,
        count: int,
        inverse: bool,
        subm: bool,
    ) -> Any:
        ctx.save_for_backward(features, weight)
        _, *ctx.tables = pairs.parts
        ctx.kind = inverse, subm
        with safely_on(features.device):
            return spconv["pytorch.ops"].indice_conv(
                features, weight, *ctx.tables, count, *ctx.kind
            )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        with safely_on(grad.device):
            grad_features, grad_weight = spconv["pytorch.ops"].indice_conv_backward(
                *ctx.saved_tensors, grad.contiguous(), *ctx.tables, *ctx.kind
            )
        return grad_features, grad_weight, None, None, None, None
