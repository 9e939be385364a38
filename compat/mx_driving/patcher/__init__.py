"""mx_driving's patcher, which applies a model's own patches and none that only suit an NPU."""

from compat.mx_driving.patcher._defaults import DEFAULT_GROUPS
from compat.mx_driving.patcher._lookup import import_if_present
from compat.mx_driving.patcher._vendors import as_function
from compat.mx_driving.patcher.diffusers_patch import AttnProcessor2_0, DiffusersNPU
from compat.mx_driving.patcher.legacy import (
    LegacyPatcherBuilder,
    LegacyPatchWrapper,
    PatcherBuilder,
    default_patcher_builder,
)
from compat.mx_driving.patcher.mmcv_patch import (
    DDP,
    DeformConv,
    ModulatedDeformConv,
    MultiScaleDeformableAttention,
    OptimizerHooks,
    SigmoidFocalLoss,
    SparseConv3D,
    Stream,
    Voxelization,
)
from compat.mx_driving.patcher.mmdet3d_patch import NuScenes, NuScenesDataset, NuScenesMetric
from compat.mx_driving.patcher.mmdet_patch import (
    PseudoSampler,
    ResNetAddRelu,
    ResNetFP16,
    ResNetMaxPool,
)
from compat.mx_driving.patcher.mmengine_patch import OptimizerWrapper
from compat.mx_driving.patcher.numpy_patch import NumpyCompat
from compat.mx_driving.patcher.patch import (
    AtomicPatch,
    BasePatch,
    LegacyPatch,
    Patch,
    RegistryPatch,
    check_version,
    get_version,
    is_mmcv_v1x,
    is_mmcv_v2x,
    mmcv_version,
)
from compat.mx_driving.patcher.patcher import Patcher, replace_with
from compat.mx_driving.patcher.patcher_logger import (
    configure_patcher_logging,
    patcher_logger,
    set_patcher_log_level,
)
from compat.mx_driving.patcher.python_patch import CollectionsCompat
from compat.mx_driving.patcher.reporting import PatchResult, PatchStatus
from compat.mx_driving.patcher.torch_patch import BatchMatmul, NpuFusedAdamwStep, TensorIndex
from compat.mx_driving.patcher.torch_scatter_patch import TorchScatter
from compat.mx_driving.patcher.transformers_patch import (
    FlashAttention,
    FlashAttentionVarlen,
    Qwen3RMSNorm,
    Qwen3RoPE,
    QWen3VLNPU,
    TransformersNPU,
)

__all__ = [
    "DDP",
    "MSDA",
    "AtomicPatch",
    "AttnProcessor2_0",
    "BasePatch",
    "BatchMatmul",
    "CollectionsCompat",
    "DeformConv",
    "DiffusersNPU",
    "FlashAttention",
    "FlashAttentionVarlen",
    "LegacyPatch",
    "LegacyPatchWrapper",
    "LegacyPatcherBuilder",
    "ModulatedDeformConv",
    "MultiScaleDeformableAttention",
    "NpuFusedAdamwStep",
    "NuScenes",
    "NuScenesDataset",
    "NuScenesMetric",
    "NumpyCompat",
    "OptimizerHooks",
    "OptimizerWrapper",
    "Patch",
    "PatchResult",
    "PatchStatus",
    "Patcher",
    "PatcherBuilder",
    "PseudoSampler",
    "QWen3VLNPU",
    "Qwen3RMSNorm",
    "Qwen3RoPE",
    "RegistryPatch",
    "ResNetAddRelu",
    "ResNetFP16",
    "ResNetMaxPool",
    "SigmoidFocalLoss",
    "SparseConv3D",
    "Stream",
    "TensorIndex",
    "TorchScatter",
    "TransformersNPU",
    "Voxelization",
    "batch_matmul",
    "check_version",
    "configure_patcher_logging",
    "dc",
    "ddp",
    "default_patcher",
    "default_patcher_builder",
    "ensure_mmcv_version",
    "get_version",
    "index",
    "is_mmcv_v1x",
    "is_mmcv_v2x",
    "mdc",
    "mmcv_version",
    "msda",
    "numpy_type",
    "nuscenes_dataset",
    "nuscenes_metric",
    "optimizer_hooks",
    "optimizer_wrapper",
    "patch_mmcv_version",
    "patcher_logger",
    "pseudo_sampler",
    "replace_with",
    "resnet_add_relu",
    "resnet_fp16",
    "resnet_maxpool",
    "scatter",
    "set_patcher_log_level",
    "spconv3d",
    "stream",
]

MSDA = MultiScaleDeformableAttention
"""A short name of `MultiScaleDeformableAttention`."""

default_patcher = Patcher().add(*DEFAULT_GROUPS)
"""A patcher that starts with mx_driving's default groups."""

msda = as_function(MultiScaleDeformableAttention)
dc = as_function(DeformConv)
mdc = as_function(ModulatedDeformConv)
spconv3d = as_function(SparseConv3D)
stream = as_function(Stream)
ddp = as_function(DDP)
optimizer_hooks = as_function(OptimizerHooks)
optimizer_wrapper = as_function(OptimizerWrapper)
index = as_function(TensorIndex)
batch_matmul = as_function(BatchMatmul)
numpy_type = as_function(NumpyCompat)
pseudo_sampler = as_function(PseudoSampler)
resnet_add_relu = as_function(ResNetAddRelu)
resnet_maxpool = as_function(ResNetMaxPool)
resnet_fp16 = as_function(ResNetFP16)
nuscenes_dataset = as_function(NuScenesDataset)
nuscenes_metric = as_function(NuScenesMetric)
scatter = as_function(TorchScatter)


def ensure_mmcv_version(expected_version: str) -> None:
    """Import mmdet and mmdet3d while mmcv claims this version, so that their checks of it pass."""
    if (mmcv := import_if_present("mmcv")) is None or mmcv.__version__ == expected_version:
        return
    real, mmcv.__version__ = mmcv.__version__, expected_version
    try:
        if import_if_present("mmdet"):
            import_if_present("mmdet3d")
    finally:
        mmcv.__version__ = real


patch_mmcv_version = ensure_mmcv_version
"""The older name of `ensure_mmcv_version`."""
