"""The manifest of the compiled extensions of apex that Megatron imports by name."""

from compat.migration._libraries import Extension, Manifest

_NAMES = """
    fused_weight_gradient_mlp_cuda scaled_masked_softmax_cuda scaled_softmax_cuda
    scaled_upper_triang_masked_softmax_cuda
"""

MANIFEST = Manifest(
    name="apex",
    extensions=[Extension(name, f"compat._extensions.apex.{name}") for name in _NAMES.split()],
    ops={"weight_gradient": "wgrad_gemm_accum_fp32"},
)
