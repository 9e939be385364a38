"""flash_attn's layers of attention and its MLPs."""
