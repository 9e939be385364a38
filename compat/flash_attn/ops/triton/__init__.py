"""The functions that flash_attn writes in Triton. These need no Triton."""
