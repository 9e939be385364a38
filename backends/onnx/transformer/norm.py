"""The norms. RMSNorm is written out, since opset 18 has no operator for it."""

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import constant, given, op, run, vector


@backend.kernel("rms_norm")
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    rows = given(x)
    mean_square = op("ReduceMean", rows * rows, vector(1))
    # As a scalar, an `eps` of 1e-8 or less would be taken for 0 by the optimiser of `dynamo=True`.
    return run(
        rows / op("Sqrt", mean_square + constant([float(eps)])) * given(gamma), x.shape, dtype
    )


@backend.kernel("layer_norm")
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    normed = op("LayerNormalization", given(x), given(gamma), given(bias), epsilon=float(eps))
    return run(normed, x.shape, dtype)
