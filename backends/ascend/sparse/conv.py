"""Sparse convolution by mx_driving, whose calls ignore a bias and take exactly three axes."""

import torch
from torch import Tensor

from compat._base import tf32
from compat.backends.ascend import backend
from compat.backends.ascend._driving import missing_from_driving
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.sparse import _strided, _submanifold
from compat.backends.ascend.sparse._calls import missing_sparse_calls
from compat.backends.ascend.sparse._limits import CONV_LIMITS, HAS_OUTPUTS, is_pointwise
from compat.backends.ascend.sparse._tables import in_3d, tables_of
from compat.backends.geometry import Geometry


def _declines(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> tuple[str, ...]:
    if is_pointwise(geometry):
        return ()
    call = "ops.sparse_functional." + ("indice_inverse_conv" if inverse else "indice_conv")
    return missing_sparse_calls() or missing_from_driving(call, features.device, check_950=inverse)


def _uses_hf32(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> bool:
    # Only the submanifold kernel is handed the switch. The rest of the products are torch's.
    in_the_kernel = geometry.kind == "submanifold" and not is_pointwise(geometry)
    return tf32.in_matmuls(features) or (in_the_kernel and tf32.in_convolutions(features))


@backend.kernel(
    "sparse_conv",
    needs=mx_driving,
    declines=_declines,
    limits=[*CONV_LIMITS, HAS_OUTPUTS],
    uses_tf32=_uses_hf32,
    note="mx_driving 26.0 or later",
)
@on_its_device
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    if is_pointwise(geometry):  # It needs no table.
        return torch.nn.functional.linear(features, weight.flatten(1), bias)
    dtype, tables = features.dtype, tables_of(geometry)
    if geometry.kind == "submanifold":
        run, most = _submanifold.convolve, _submanifold.most_channels(geometry)
    else:
        run = _strided.invert if inverse else _strided.convolve
        most = _strided.most_channels(geometry)
    # A sum of ours, over channels or over the rows at a site, could overflow in float16.
    adds_parts = features.shape[1] > most or tables.repeats is not None
    served = dtype if dtype == torch.float16 and not (inverse or adds_parts) else torch.float32
    taps = weight.reshape(len(weight), *in_3d(geometry.window.size), -1).permute(1, 2, 3, 4, 0)
    output = run(features.to(served), taps.to(served), tables)
    return (output if bias is None else output + bias).to(dtype)
