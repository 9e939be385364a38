"""The manifest of xformers, of which compat offers the attention."""

import sys
from functools import partial
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any

from compat.migration._libraries import Distribution, Hook, Manifest

_SWITCH = "set_use_memory_efficient_attention_xformers"
# The modules of diffusers, each with its class whose switch insists on CUDA and tries a call there.
_LAYERS = {
    "diffusers.models.attention": "AttentionModuleMixin",
    "diffusers.models.attention_processor": "Attention",
}


class _TorchThatHasAGpu:
    """Stands for torch inside that switch alone. Its trial call then runs on the CPU."""

    cuda = SimpleNamespace(is_available=lambda: True)

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("torch"), name)

    def randn(self, *args: Any, **options: Any) -> Any:
        return import_module("torch").zeros(*args, **options | {"device": "cpu"})


def _switch_on_any_device(module: str, layer: str) -> None:
    """Let diffusers turn xformers on without a GPU, as programs ask it to once they find it."""
    owner = getattr(sys.modules[module], layer, None)
    if switch := getattr(owner, _SWITCH, None):
        names = switch.__globals__ | {"torch": _TorchThatHasAGpu()}
        copy = FunctionType(switch.__code__, names, None, switch.__defaults__, switch.__closure__)
        setattr(owner, _SWITCH, copy)


MANIFEST = Manifest(
    name="xformers",
    modules=["xformers"],
    distribution=Distribution("xformers", "0.0.35"),
    ops={
        "attention": "memory_efficient_attention*",
        "attention_backward": "memory_efficient_attention_backward",
    },
    after_import=[Hook(each[0], partial(_switch_on_any_device, *each)) for each in _LAYERS.items()],
    cost_of_moving=(
        "the original's kernels are not used, and padded, gappy or paged keys are copied on each "
        "call and cannot be captured in a graph"
    ),
    loaded_with_package=["xformers.ops"],
)
