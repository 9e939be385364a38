"""The manifest of flash_attn's release 2."""

from compat.migration._libraries import Distribution, Manifest

MANIFEST = Manifest(
    name="flash_attn",
    modules=["flash_attn"],
    distribution=Distribution("flash_attn", "2.8.3"),
    breaks=["transformer_engine", "xformers"],
    ops={
        "attention": "flash_attn_*func flash_attn_with_kvcache *flash_attn_*ward",
        "attention_backward": "*flash_attn_*backward",
        "rotary": "flash_attn_with_kvcache",
    },
    loaded_with_package=["flash_attn.flash_attn_interface"],
)
