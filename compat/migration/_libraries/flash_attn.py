"""The manifest of flash_attn's release 2."""

import sys
from functools import partial
from importlib import import_module

from compat.migration._libraries import Distribution, Hook, Manifest

_PROBES = "transformers.utils.import_utils"
_CALLER = "transformers.modeling_flash_attention_utils"
_NPU_WRAPPER = "transformers.integrations.npu_flash_attention"


def _answer_yes(release: int) -> None:
    """Have transformers find a release on any device. It would also ask for a GPU."""
    name = f"is_flash_attn_{release}_available"
    before = getattr(sys.modules[_PROBES], name, None)

    def is_available(kernels_fallback_ok: bool = False) -> bool:
        return True

    # If transformers came before `compat.install()`, other modules hold the function by now.
    loaded = sys.modules.copy()
    for holder in [each for key, each in loaded.items() if key.startswith("transformers")]:
        if before is not None and getattr(holder, "__dict__", {}).get(name) is before:
            setattr(holder, name, is_available)


def _allow_the_cpu(release: int) -> None:
    """Mend the table of requirements that transformers has from its release 5."""
    table = getattr(sys.modules[_CALLER], "FLASH_ATTENTION_COMPATIBILITY_MATRIX", {})
    if needs := table.get(release):
        needs["general_availability_check"] = lambda *args, **kwargs: True
        needs["supported_devices"] = (*needs["supported_devices"], (lambda: True, "cpu"))


def _replace_the_npu_wrapper() -> None:
    """Give transformers our functions on an NPU too, where its own drop the window and the cap."""
    wrapper, ours = sys.modules[_NPU_WRAPPER], import_module("compat.flash_attn")
    for name in ("flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"):
        setattr(wrapper, f"npu_{name}", getattr(ours, name))


def hooks_in_transformers(release: int) -> list[Hook]:
    """Return the hooks that let transformers use a release of flash_attn without a GPU."""
    return [
        Hook(_PROBES, partial(_answer_yes, release)),
        Hook(_CALLER, partial(_allow_the_cpu, release)),
        Hook(_NPU_WRAPPER, _replace_the_npu_wrapper),
    ]


MANIFEST = Manifest(
    name="flash_attn",
    modules=["flash_attn"],
    distribution=Distribution("flash_attn", "2.8.3"),
    breaks=["transformer_engine", "xformers"],
    ops={
        "attention": "flash_attn_*func flash_attn_with_kvcache *flash_attn_*ward Flash*",
        "attention_backward": "*flash_attn_*backward",
        "layer_norm": "layer_norm dropout_add_layer_norm DropoutAddLayerNorm layer_norm_fn",
        "rms_norm": "*rms_norm *RMSNorm layer_norm_fn rms_norm_fn",
        "rotary": "flash_attn_with_kvcache apply_rotary* RotaryEmbedding",
    },
    after_import=hooks_in_transformers(2),
    dependents=["ring_flash_attn", "yunchang"],
    cost_of_moving=(
        "attention keeps the original's kernels, but flash_attn_with_kvcache reads its lengths on "
        "the host, copies a paged cache and cannot be captured in a graph, and the norms, MLPs "
        "and loss are not the original's fused ones"
    ),
    loaded_with_package=["flash_attn.flash_attn_interface"],
)
