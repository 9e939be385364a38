"""Puts stand-ins among torch's names for a GPU, and makes every other such name refuse clearly.

A name works only if it is known to. So one that a newer torch adds raises our error, and can give
no wrong answer.
"""

import pkgutil
import sys
from collections.abc import Iterator
from enum import Enum
from functools import partial, wraps
from types import ModuleType
from typing import Any, NoReturn

from compat._base.aliases import is_under
from compat._base.torch_private import CUDA_NAMES_FOR_USERS
from compat.migration._install._after_import import after_import
from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._wrapping import Args, Function, Kwargs, originals

PACKAGES = ("torch.cuda", "torch.accelerator", "torch.backends.cuda", "torch.backends.cudnn")
_USUAL_WAY_ON = "Skip it where your tensors' `is_cuda` is false, or run this part on a GPU."
# How torch fails without a GPU, which depends on the call and on the build.
_FAILURES = (AssertionError, AttributeError, ImportError, RuntimeError)

_stand_ins: dict[int, Any] = {}
_kept: set[str] = set()
_ways_on: dict[str, str] = {}


def stand_in(home: ModuleType, /, **values: Any) -> None:
    """Replace names of a module, wherever else it exports them too. One that it lacks stays out."""
    modules = [home, *_loaded_modules()]
    for name, value in values.items():
        if (original := vars(home).get(name)) is None:
            continue
        if getattr(value, "__name__", "") == "<lambda>":  # pickle looks it up by these names.
            value.__module__, value.__name__, value.__qualname__ = home.__name__, name, name
        if not isinstance(value, type):
            originals[value] = original
        _stand_ins[id(value)] = value
        for module in modules:
            if vars(module).get(name) is original:
                vars(module)[name] = value


def is_a_stand_in(value: Any) -> bool:
    """Return whether `stand_in` has put this function or class in place."""
    return id(value) in _stand_ins


def returning(value: Any, names: str) -> dict[str, Function]:
    """Return a new function for each name, since dynamo refuses one under two of torch's names."""
    return {name: lambda *args, **kwargs: value for name in names.split()}


def keep(module: str, names: str) -> None:
    """Leave these names of a module as they are, since they work without a GPU."""
    _kept.update(f"{module}.{name}" for name in names.split())


def advise(way_on: str, names: str) -> None:
    """Say what to do in place of these full names, or of all in these modules."""
    _ways_on.update(dict.fromkeys(names.split(), way_on))


def refuse_the_rest() -> None:
    """Make each public name that has no stand-in and is not kept raise, as its module loads."""
    for package in PACKAGES:
        for name in _public_modules(package):
            after_import(name, partial(_refuse_the_rest_of, name))


def refuse(name: str) -> NoReturn:
    """Raise the error for one of torch's names that the CPU cannot give a meaning."""
    way_on = _ways_on.get(name) or _ways_on.get(name.rpartition(".")[0], _USUAL_WAY_ON)
    raise NotImplementedError(
        f"{name} needs a real GPU, and compat runs this program on the CPU. {way_on}"
    )


def class_for_the_program(original: type, make: Function, instances: Any = ()) -> type:
    """Return a class that is `original` to libraries, and that `make`s the program's objects."""
    name = f"{original.__module__}.{original.__name__}"

    class Choosing(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not chooser:
                return super().__call__(*args, **kwargs)
            if caller_is_the_program():
                return make(*args, **kwargs)
            return _try_torchs_own(name, original, args, kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            if isinstance(instance, instances) and caller_is_the_program():
                return True
            return issubclass(type(instance), cls)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return type.__subclasscheck__(original if cls is chooser else cls, subclass)

    namespace = {"__module__": original.__module__, "__doc__": original.__doc__}
    try:
        chooser: type = Choosing(original.__name__, (original,), namespace)
    except TypeError:  # Some classes of C++ take no subclass.
        chooser = Choosing(original.__name__, (), namespace)
    return chooser


def _loaded_modules() -> list[ModuleType]:
    return [module for name, module in sys.modules.copy().items() if name.startswith(PACKAGES)]


def _public_modules(package: str) -> Iterator[str]:
    """Yield a package's public submodules, and then the package, which exports their names."""
    for found in pkgutil.iter_modules(getattr(sys.modules.get(package), "__path__", [])):
        if not found.name.startswith("_"):
            yield from _public_modules(f"{package}.{found.name}")
    yield package


def _refuse_the_rest_of(module_name: str) -> None:
    module = sys.modules[module_name]
    module = vars(module).get("m", module)  # A module of `torch.backends` wraps the real one.
    for name, value in vars(module).copy().items():
        is_for_users = not name.startswith("_") or name in CUDA_NAMES_FOR_USERS
        if is_for_users and _needs_a_gpu(module, name, value):
            stand_in(module, **{name: _refusing(f"{module_name}.{name}", value)})


def _needs_a_gpu(module: ModuleType, name: str, value: Any) -> bool:
    if not callable(value) or is_a_stand_in(value):
        return False
    if isinstance(value, type) and issubclass(value, BaseException | Enum | ModuleType):
        return False
    home = getattr(value, "__module__", None) or ""
    if _kept & {f"{module.__name__}.{name}", f"{home}.{name}"}:
        return False
    is_its_own = any(is_under(package, home) for package in PACKAGES)
    return is_its_own or name in getattr(module, "__all__", ())


def _refusing(name: str, original: Any) -> Any:
    if not isinstance(original, type):
        return _refusing_function(name, original)
    refusing = class_for_the_program(original, lambda *args, **kwargs: refuse(name))
    for member, value in vars(original).items():
        if isinstance(value, staticmethod | classmethod) and not member.startswith("_"):
            factory = _refusing_function(f"{name}.{member}", getattr(original, member))
            setattr(refusing, member, staticmethod(factory))
    return refusing


def _refusing_function(name: str, original: Function) -> Function:
    @wraps(original)
    def refusing(*args: Any, **kwargs: Any) -> Any:
        if caller_is_the_program():
            refuse(name)
        return _try_torchs_own(name, original, args, kwargs)

    return refusing


def _try_torchs_own(name: str, original: Function, args: Args, kwargs: Kwargs) -> Any:
    """Serve torch or a library, which knows that there is no GPU and may only be asking."""
    try:
        return original(*args, **kwargs)
    except _FAILURES:
        refuse(name)
