"""Stand-ins for the names in a compiled extension that is not built, and that compat lacks."""

from functools import partial
from types import ModuleType
from typing import Any, NoReturn


def fill_with_stand_ins(module: ModuleType) -> None:
    """Give a module every name. Each can be imported and subclassed, and raises when called."""
    vars(module)["__getattr__"] = partial(_stand_in, module.__name__)


class _StandIn(type):
    def __getattr__(cls, entry: str) -> type:
        return _stand_in(cls.__qualname__, entry)

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{cls._entry} is in a compiled extension that is not built here, and compat has no "
            "kernel for it"
        )


def _stand_in(owner: str, entry: str) -> type:
    if entry.startswith("__"):
        raise AttributeError(f"{owner} has no attribute {entry!r}")
    return _StandIn(entry, (), {"__qualname__": f"{owner}.{entry}", "_entry": f"{owner}.{entry}"})
