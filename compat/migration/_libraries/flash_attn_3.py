"""The manifest of flash_attn's release 3."""

from compat.migration._libraries import Distribution, Manifest
from compat.migration._libraries.flash_attn import hooks_in_transformers

MANIFEST = Manifest(
    name="flash_attn_3",
    modules=["flash_attn_3", "flash_attn_interface"],
    # Programs prefer it to release 2 where they find it. Some, as Wan2.1 does, then drop their
    # dropout and their window, and take the first of a pair of results that it no longer returns.
    only_if_named=True,
    distribution=Distribution("flash_attn_3", "3.0.0"),
    ops={
        "attention": "flash_attn_*func flash_attn_with_kvcache _flash_attn_forward",
        "attention_backward": "_flash_attn_backward",
        "rotary": "flash_attn_with_kvcache _flash_attn_forward",
    },
    cost_of_moving=(
        "release 3's kernels are not used, and flash_attn_with_kvcache reads its lengths on the "
        "host, copies a paged cache and cannot be captured in a graph"
    ),
    after_import=hooks_in_transformers(3),
)
