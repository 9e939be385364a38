"""The manifest of NVIDIA's Transformer Engine."""

from compat.migration._libraries import Distribution, Manifest

# The layers that multiply in FP8, and the contexts that make them do so.
_FP8 = "Linear BasicLinear LayerNormLinear LayerNormMLP autocast fp8_autocast"
# With `cache_quantized_input`, these keep their input in FP8 for the backward pass.
_ACTIVATIONS = "*GLU *GELU *ReLU SiLU"

MANIFEST = Manifest(
    name="transformer_engine",
    modules=["transformer_engine"],
    distribution=Distribution("transformer_engine", "2.20.0"),
    ops={
        "activation": f"{_ACTIVATIONS} LayerNormMLP",
        "fp8_amax": f"{_FP8} {_ACTIVATIONS}",
        "fp8_dequantize": _ACTIVATIONS,
        "fp8_matmul": _FP8,
        "fp8_quantize": f"{_FP8} {_ACTIVATIONS}",
        "layer_norm": "LayerNorm LayerNormLinear LayerNormMLP",
        "mxfp8_quantize": _FP8,
        "rms_norm": "RMSNorm LayerNormLinear LayerNormMLP",
        "rotary": "apply_rotary_pos_emb",
    },
    dependents=["megatron", "nemo"],
    shared_state="the state of FP8's autocast",
    loaded_with_package=["transformer_engine.pytorch"],
)
