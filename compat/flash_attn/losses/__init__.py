"""The cross-entropy loss of flash_attn."""
