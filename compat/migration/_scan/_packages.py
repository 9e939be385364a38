"""What is known of other packages."""

# Their kernels are CUDA's, and at most the CPU's besides.
CUDA_ONLY = """
    MinkowskiEngine Swin3D apex bitsandbytes causal_conv1d cuda cudf cuml cupy cupyx detectron2._C
    diff_gaussian_rasterization dwconv flash_attn flash_attn_interface flashinfer gsplat kaolin
    mamba_ssm natten numba.cuda nvdiffrast nvidia.dali pointgroup_ops pointnet2_ops pointops
    pointops2 pycuda pynvml pytorch3d.ops simple_knn tensorrt tinycudann torch_cluster
    torch_points3d torch_points_kernels torch_scatter torch_sparse torch_tensorrt torchsparse triton
    xformers
""".split()  # noqa: SIM905

# These import the libraries that we replace by their original names.
DEPENDENCIES = {
    "detrex": "mmcv",
    "megatron": "transformer_engine",
    "mmaction": "mmcv",
    "mmagic": "mmcv",
    "mmcv.cnn.bricks.transformer": "mmcv",
    "mmdet": "mmcv",
    "mmdet3d": "mmcv and spconv",
    "mmocr": "mmcv",
    "mmpose": "mmcv",
    "mmrotate": "mmcv",
    "mmseg": "mmcv",
    "mmtrack": "mmcv",
    "mmyolo": "mmcv",
    "nemo": "transformer_engine",
    "pcdet": "spconv",
    "pointcept": "spconv",
}

# The layers that configs name by a string: a key in mmcv's registry, or a name in `mmcv.ops`.
_NAMESAKES = """
    CrissCrossAttention MultiScaleDeformableAttention RoIAlign RoIAlignRotated RoIAwarePool3d
    RoIPointPool3d RoIPool SparseConv2d SparseConv3d SparseInverseConv2d SparseInverseConv3d
    SubMConv2d SubMConv3d
"""
REGISTRY_KEYS = {
    **{name: name for name in _NAMESAKES.split()},
    "DCN": "DeformConv2dPack",
    "DCNv2": "ModulatedDeformConv2dPack",
    "MMSyncBN": "SyncBatchNorm",
    "SAC": "SAConv2d",
    "carafe": "CARAFEPack",
}
