"""What `scan` knows of the packages that compat does not replace."""

# Their kernels are CUDA's, and at most the CPU's besides. A manifest overrides an entry here.
CUDA_ONLY = frozenset(
    """
    MinkowskiEngine Swin3D apex bitsandbytes causal_conv1d cuda cudf cuml cupy cupyx detectron2._C
    diff_gaussian_rasterization dwconv flash_attn flash_attn_interface flashinfer gsplat kaolin
    mamba_ssm natten numba.cuda nvdiffrast nvidia.dali pointgroup_ops pointnet2_ops pointops
    pointops2 pycuda pynvml pytorch3d.ops simple_knn tensorrt tinycudann torch_cluster
    torch_points3d torch_points_kernels torch_scatter torch_sparse torch_tensorrt torchsparse triton
    xformers
    """.split()  # noqa: SIM905
)
