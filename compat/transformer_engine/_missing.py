"""Placeholders for the names that we lack. They can be imported and subclassed, but not used."""

from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import torch

# Megatron's options, each with what it reaches of the things that we lack.
_MEGATRONS_OPTIONS = {
    "cuda_graph_impl": "make_graphed_callables make_weak_ref save_fp8_tensors set_capture_start",
    "fp4": "NVFP4BlockScaling NVFP4Quantizer",
    "fp8_recipe='custom'": "CustomRecipe",
    "fp8_wgrad=False": "override_linear_precision",
    "fused_residual_rmsnorm": "MakeExtraOutput",
    "use_transformer_engine_op_fuser": "GroupedLinear ScaledClampedQGeGLU ScaledSReLU ScaledSwiGLU",
}
# We offer the layer of this name, so an error must say that it means the op.
_FULL_NAMES = {"GroupedLinear": "ops.GroupedLinear"}


def refuse(what: str) -> NoReturn:
    """Raise the `NotImplementedError` that says that `what` is not offered."""
    message = f"compat does not offer Transformer Engine's {_FULL_NAMES.get(what, what)}"
    for option, names in _MEGATRONS_OPTIONS.items():
        if what in names.split():
            message += f"; in Megatron, leave out {option}"
    raise NotImplementedError(message)


@cache
def _stand_in(name: str, base: type) -> type:
    """Return the one placeholder class of this name and base, which raises when it is called."""

    def new(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(name)

    doc = (
        f"A placeholder for Transformer Engine's `{name}`, which compat does not offer.\n\n"
        "It can be imported and subclassed, and calling it raises `NotImplementedError`."
    )
    return type(name, (base,), {"__doc__": doc, "__new__": new, "_is_stand_in": True})


def missing_names(module: str, names: str, base: type = torch.nn.Module) -> Callable[[str], type]:
    """Return a `__getattr__` for `module` that gives a placeholder for each word of `names`."""
    known = names.split()

    def get(name: str) -> type:
        if name not in known:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _stand_in(name, base)

    return get
