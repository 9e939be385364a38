"""flash_attn's norms, dense layers and activations."""
