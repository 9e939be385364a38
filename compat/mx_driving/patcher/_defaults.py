"""The groups that mx_driving applies by default."""

from compat.mx_driving.patcher.mmcv_patch import (
    DDP,
    DeformConv,
    ModulatedDeformConv,
    MultiScaleDeformableAttention,
    SparseConv3D,
    Stream,
)
from compat.mx_driving.patcher.mmdet3d_patch import NuScenesDataset, NuScenesMetric
from compat.mx_driving.patcher.mmdet_patch import ResNetAddRelu, ResNetMaxPool
from compat.mx_driving.patcher.numpy_patch import NumpyCompat
from compat.mx_driving.patcher.torch_patch import BatchMatmul, TensorIndex

DEFAULT_GROUPS = (
    MultiScaleDeformableAttention,
    DeformConv,
    ModulatedDeformConv,
    SparseConv3D,
    Stream,
    DDP,
    ResNetAddRelu,
    ResNetMaxPool,
    NumpyCompat,
    NuScenesDataset,
    NuScenesMetric,
    TensorIndex,
    BatchMatmul,
)
