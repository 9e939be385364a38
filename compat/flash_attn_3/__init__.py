"""The API of flash_attn's release 3, whose functions are in `flash_attn_interface`."""

__version__ = "3.0.0"  # The release whose API this follows.
