"""What `scan` knows of the packages that compat does not replace."""

import re

# apex builds these as top-level modules.
_OF_APEX = """
    amp_C apex_C distributed_adam_cuda distributed_lamb_cuda fast_layer_norm fast_multihead_attn
    fmhalib focal_loss_cuda fused_adam_cuda fused_dense_cuda fused_lamb_cuda fused_layer_norm_cuda
    fused_rotary_positional_embedding fused_weight_gradient_mlp_cuda
    generic_scaled_masked_softmax_cuda group_norm_cuda mlp_cuda scaled_masked_softmax_cuda
    scaled_softmax_cuda scaled_upper_triang_masked_softmax_cuda syncbn xentropy_cuda
"""
# Their kernels are CUDA's, and at most the CPU's besides. A manifest overrides an entry here.
_OTHERS = """
    MinkowskiEngine Swin3D apex auto_gptq awq bitsandbytes causal_conv1d causal_conv1d_cuda cuda
    cudf cudnn cugraph cuml cupy cupyx cutlass deep_ep deep_gemm detectron2._C
    diff_gaussian_rasterization dropout_layer_norm dwconv exllamav2 fast_hadamard_transform fla
    flash_attn flash_attn_2_cuda flash_attn_3 flash_attn_3_cuda flash_attn_cuda flash_attn_interface
    flash_mla flashattn_hopper flashinfer fused_dense_lib grouped_gemm gsplat kaolin liger_kernel
    mamba_ssm megablocks modelopt natten numba.cuda nvdiffrast nvidia.dali nvidia_kitchen
    nvidia_resiliency_ext nvshmem pointgroup_ops pointnet2_ops pointops pointops2 pycuda pyg_lib
    pynvml pytorch3d._C pytorch3d.ops rotary_emb sageattention selective_scan_cuda sgl_kernel
    simple_knn tensorrt tensorrt_llm tinycudann torch_cluster torch_memory_saver torch_points3d
    torch_points_kernels torch_scatter torch_sparse torch_spline_conv torch_tensorrt torchsparse
    transformer_engine_extensions transformer_engine_torch triton xformers xfuser
"""
# Each CUDA-only module, with the package that brings it.
CUDA_ONLY = {name: name for name in _OTHERS.split()} | dict.fromkeys(_OF_APEX.split(), "apex")

# These compile a project's own kernels, with a decorator named `jit`. They install without a GPU.
COMPILERS = ("numba.cuda", "triton")

_ATTENTION = "Call torch's `scaled_dot_product_attention` in its place."
_NEXT_STEPS = {
    "flash_attn_3": "Name it beside the other libraries, as in `--only flash_attn,flash_attn_3`.",
    "flashattn_hopper natten sageattention": _ATTENTION,
    "apex": "Turn off the options that fuse, and take torch's own optimizers, norms and autocast.",
    "MinkowskiEngine torchsparse": "Choose a backbone that is built on a sparse library which "
    "compat serves, or port these layers to one.",
    "deep_ep": "Send the tokens with `torch.distributed.all_to_all_single`.",
    "grouped_gemm": "Multiply expert by expert, with `torch.matmul`.",
    "liger_kernel": "Leave the model unpatched, so that it keeps its own torch layers.",
    "numba.cuda": "Rewrite the kernels in torch. `NUMBA_ENABLE_CUDASIM=1` runs them slowly on a "
    "CPU meanwhile.",
    "pynvml": "Drop these queries of NVIDIA's driver, or ask `torch.npu`.",
    "triton": "Install triton, so that the imports pass. Then give each kernel that your model "
    "launches a path in torch, or try it with triton-ascend.",
    "xfuser": "Run without sequence parallelism, or split the sequence with `torch.distributed`.",
}
NEXT_STEPS = {name: step for names, step in _NEXT_STEPS.items() for name in names.split()}

# The distributions and repositories whose names are not their packages'. conda's `cuda` is none.
_PACKAGES_BY_DISTRIBUTION = {name.lower(): name for name in CUDA_ONLY} | {
    "autoawq": "awq",
    "cuda": "",
    "cuda_python": "cuda",
    "cudnn": "",
    "deepep": "deep_ep",
    "flash_attention": "flash_attn",
    "flash_linear_attention": "fla",
    "flashinfer_python": "flashinfer",
    "nv_grouped_gemm": "grouped_gemm",
    "nvidia_apex": "apex",
    "nvidia_dali": "nvidia.dali",
    "nvidia_ml_py": "pynvml",
    "nvidia_modelopt": "modelopt",
    "pytorch_cluster": "torch_cluster",
    "pytorch_scatter": "torch_scatter",
    "pytorch_sparse": "torch_sparse",
    "tiny_cuda_nn": "tinycudann",
}


def package_of(distribution: str) -> str:
    """Return the package that a distribution installs, such as `cupy` for "cupy-cuda12x"."""
    name = re.sub(r"[-_.]+", "_", distribution.lower())
    name = re.sub(r"_(cu(da)?\d+x?|full)$", "", name)
    return _PACKAGES_BY_DISTRIBUTION.get(name, name)
