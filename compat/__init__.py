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

__version__ = "0.1.0"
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

_SUBPACKAGES = (
    "backends",
    "cumm",
    "dispatch",
    "mindspeed",
    "mmcv",
    "mx_driving",
    "ops",
    "rotary",
    "spconv",
    "testing",
    "transformer_engine",
)
_SPCONV_SUBMODULES = (
    "conv",
    "core",
    "functional",
    "identity",
    "modules",
    "pool",
    "tables",
    "utils",
)


def __getattr__(name: str) -> Any:
    # `dir` leaves out the scheduler, since it fails to import without diffusers.
    if name in _SUBPACKAGES or name == "scheduler":
        return import_module(f"compat.{name}")
    if name in __all__:
        value = getattr(
            import_module("compat.migration" if name == "install" else "compat.dispatch"), name
        )
    elif name in _SPCONV_SUBMODULES:
        value = import_module(f"compat.spconv.pytorch.{name}")
    elif not name.startswith("_") and name in _spconv_names():
        value = getattr(import_module("compat.spconv.pytorch"), name)
    else:
        raise AttributeError(f"module 'compat' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({"__version__", *__all__, *_SUBPACKAGES, *_SPCONV_SUBMODULES, *_spconv_names()})


def _spconv_names() -> list[str]:
    return list(import_module("compat.spconv.pytorch").__all__)
