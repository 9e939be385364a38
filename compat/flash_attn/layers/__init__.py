"""flash_attn's rotary embedding."""
