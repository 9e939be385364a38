"""flash_attn's cross-entropy."""
