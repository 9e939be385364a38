"""The APIs of CUDA-only libraries, on Ascend NPUs, NVIDIA GPUs and CPUs.

Every name loads on first use, so importing this package imports nothing else. It also stands for
`spconv.pytorch`: `import compat as spconv`. `compat.ops` is `compat.mmcv.ops`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compat.dispatch import (
        BackendError,
        FallbackWarning,
        device,
        replay,
        shadow,
        strict,
        synchronize,
        trace,
        use_backend,
    )
    from compat.migration import install
    from compat.spconv.pytorch import *  # noqa: F403

__version__ = "0.2.0"
__all__ = [
    "BackendError",
    "FallbackWarning",
    "device",
    "install",
    "replay",
    "shadow",
    "strict",
    "synchronize",
    "trace",
    "use_backend",
]

# `dir` leaves these out. The scheduler fails to import without diffusers.
_UNLISTED = ("cli", "migration", "scheduler")
_SPCONV_SUBMODULES = (
    "conv",
    "core",
    "functional",
    "hash",
    "identity",
    "modules",
    "pool",
    "tables",
    "utils",
)


def __getattr__(name: str) -> Any:
    """Import a public name or a subpackage on its first use."""
    if name.startswith("_"):
        raise AttributeError(f"module 'compat' has no attribute {name!r}")
    if name in __all__:
        home = "compat.migration" if name == "install" else "compat.dispatch"
        value = getattr(import_module(home), name)
    elif name in _SPCONV_SUBMODULES:
        value = import_module(f"compat.spconv.pytorch.{name}")
    elif name in _submodules():
        value = import_module(f"compat.{name}")
    elif name in _spconv_names():
        value = getattr(import_module("compat.spconv.pytorch"), name)
    else:
        raise AttributeError(f"module 'compat' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    """Return the public names, whether or not they have been loaded."""
    listed = [name for name in _submodules() if name not in _UNLISTED]
    return sorted({"__version__", *__all__, *listed, *_SPCONV_SUBMODULES, *_spconv_names()})


def _submodules() -> list[str]:
    import pkgutil

    modules = pkgutil.iter_modules(globals()["__path__"])
    return [each.name for each in modules if not each.name.startswith("_")]


def _spconv_names() -> list[str]:
    return list(import_module("compat.spconv.pytorch").__all__)
