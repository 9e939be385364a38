"""The basic operations: a matrix product, a bias, norms, activations and collectives.

`AddExtraInput`, `ClampedSwiGLU`, `ConstantScale`, `Dropout`, `GroupedLinear`, `Identity`,
`MakeExtraOutput`, `Quantize`, `Reshape`, `ScaledClampedQGeGLU`, `ScaledSReLU`, `ScaledSiTUGLU`,
`ScaledSwiGLU` and `SiTUGLU` are not offered, and are placeholders.

A placeholder can be imported and subclassed, and calling it raises `NotImplementedError`.
"""

from compat.transformer_engine._missing import missing_names
from compat.transformer_engine.pytorch.ops.basic._collectives import (
    AllGather,
    AllReduce,
    ReduceScatter,
)
from compat.transformer_engine.pytorch.ops.basic.activation import (
    GEGLU,
    GELU,
    GLU,
    QGEGLU,
    QGELU,
    ReGLU,
    ReLU,
    SiLU,
    SReGLU,
    SReLU,
    SwiGLU,
)
from compat.transformer_engine.pytorch.ops.basic.basic_linear import BasicLinear
from compat.transformer_engine.pytorch.ops.basic.bias import Bias
from compat.transformer_engine.pytorch.ops.basic.l2normalization import L2Normalization
from compat.transformer_engine.pytorch.ops.basic.layer_norm import LayerNorm
from compat.transformer_engine.pytorch.ops.basic.rmsnorm import RMSNorm

__all__ = [
    "GEGLU",
    "GELU",
    "GLU",
    "QGEGLU",
    "QGELU",
    "AllGather",
    "AllReduce",
    "BasicLinear",
    "Bias",
    "L2Normalization",
    "LayerNorm",
    "RMSNorm",
    "ReGLU",
    "ReLU",
    "ReduceScatter",
    "SReGLU",
    "SReLU",
    "SiLU",
    "SwiGLU",
]
__getattr__ = missing_names(
    __name__,
    """
    AddExtraInput ClampedSwiGLU ConstantScale Dropout GroupedLinear Identity
    MakeExtraOutput Quantize Reshape ScaledClampedQGeGLU ScaledSReLU ScaledSiTUGLU ScaledSwiGLU
    SiTUGLU
    """,
)
