"""The manifest of MapTR's own compiled extension. Its others belong to its copy of mmdet3d."""

from compat.migration._libraries import Extension, Manifest

MANIFEST = Manifest(
    name="maptr",
    extensions=[
        Extension(
            "GeometricKernelAttention",
            "compat._extensions.maptr.geometric_kernel_attention",
            "geometric_kernel_attn",
        )
    ],
    ops={"geometric_kernel_attention": "geometric_kernel_attn_cuda_*"},
)
