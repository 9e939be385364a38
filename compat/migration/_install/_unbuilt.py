"""Stand-ins for the names in a compiled extension that cannot run, and that compat lacks."""

from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, NoReturn


def fill_with_stand_ins(module: ModuleType, name: str, reason: str, next_step: str = "") -> None:
    """Give the module `name` every name. Each can be imported and subclassed, but not called."""
    advice = f"is in a compiled extension that {reason}, and compat has no kernel for it. " + (
        next_step
        or f"Supply your own with compat run --extension {name}=MODULE, or "
        "compat.install(extensions=)"
    )

    def look_up(entry: str) -> Any:
        submodule = f"{name}.{entry}"
        if not entry.startswith("__") and PathFinder.find_spec(submodule, module.__path__):
            return import_module(submodule)
        return _stand_in(name, entry, advice)

    vars(module)["__getattr__"] = look_up


class _StandIn(type):
    _entry: str
    _advice: str

    def __getattr__(cls, entry: str) -> type:
        return _stand_in(cls.__qualname__, entry, cls._advice)

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{cls._entry} {cls._advice}")


def _stand_in(owner: str, entry: str, advice: str) -> type:
    if entry.startswith("__"):
        raise AttributeError(f"{owner} has no attribute {entry!r}")
    name = f"{owner}.{entry}"
    return _StandIn(entry, (), {"__qualname__": name, "_entry": name, "_advice": advice})
