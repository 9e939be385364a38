"""Says how a facade's names differ from the outline of its original, in one line for each way."""

import enum
import inspect
from functools import cached_property
from importlib import import_module
from inspect import Parameter
from pkgutil import resolve_name

from ...promises.public_api import DUNDERS, exported, is_ours, literal
from .outline import AutogradFunction, Expression, Module

BY_PLACE = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
STARS = {Parameter.VAR_POSITIONAL: "*args", Parameter.VAR_KEYWORD: "**kwargs"}
# torch calls these itself, and an original that leaves them out inherits them.
UNCALLED = {"extra_repr", "__new__"}
# Python passes their arguments by place, so only their presence counts.
OPERATORS = DUNDERS - {"__init__", "__call__"}
# Other names of a default, with the one that it prints.
ALIASES = {"torch.long": "torch.int64"}


def pairs(source, modules):
    """Each module and name that we offer: its path in the original, ours, and theirs or `None`."""
    for module in modules:
        original = module.removeprefix("compat.")
        if not source.file(original):
            yield original, import_module(module), None
            continue
        for name in exported(import_module(module)):
            ours = getattr(import_module(module), name)
            yield f"{original}.{name}", ours, source.find(original, name)


def differences(source, modules):
    """A function or a class is named by its own name, so that a fault in it is listed once."""
    found = set()
    for path, ours, theirs in pairs(source, modules):
        if theirs is None:
            found.add(f"{path} is only ours")
        elif inspect.ismodule(ours) != isinstance(theirs, Module):
            found.add(f"{path} is a module on one side")
        elif not hasattr(ours, "_is_stand_in"):  # A stand-in refuses every call.
            found.update(compare(path.rpartition(".")[2], ours, theirs))
            found.update(_compare_homes(theirs))
    return found


def _compare_homes(theirs):
    """Programs also import a name from the module that defines it."""
    if callable(theirs) and theirs.__module__:
        try:
            resolve_name(f"compat.{theirs.__module__}:{theirs.__name__}")
        except (ImportError, AttributeError):
            yield f"{theirs.__module__}.{theirs.__name__} is only theirs"


def compare(name, ours, theirs):
    if inspect.isclass(ours) != inspect.isclass(theirs):
        yield f"{name} is a class on one side"
    elif inspect.isclass(ours):
        yield from _compare_classes(ours, theirs)
    elif inspect.isroutine(ours) != inspect.isroutine(theirs):
        yield f"{name} is a function on one side"
    elif inspect.isroutine(ours):
        yield from _compare_parameters(name, _parameters(ours), _parameters(theirs))


def _compare_classes(ours, theirs):
    if issubclass(ours, enum.Enum):
        if list(ours.__members__) != [name for name in vars(theirs) if name[0] != "_"]:
            yield f"{theirs.__name__} has other members"
        return
    our_owners = _owners(filter(is_ours, ours.__mro__))
    their_owners = _owners(cls for cls in theirs.__mro__ if _is_outline(cls))
    for name in our_owners.keys() | their_owners.keys():
        label = f"{(their_owners.get(name) or theirs).__name__}.{name}"
        if not hasattr(theirs, name):
            yield f"{our_owners[name].__name__}.{name} is only ours"
        elif not hasattr(ours, name):
            yield f"{label} is only theirs"
        elif _is_property(ours, name) or _is_property(theirs, name):
            if _is_method(ours, name) or _is_method(theirs, name):
                yield f"{label} is a method on one side"
        elif issubclass(theirs, AutogradFunction) and name != "apply":
            continue  # The others take its arguments, by position.
        elif name not in OPERATORS and (_is_method(ours, name) or _is_method(theirs, name)):
            yield from _compare_parameters(label, _method(ours, name), _method(theirs, name))


def _is_outline(cls):
    return not cls.__module__.startswith(("torch.", "builtins"))


def _owners(classes):
    """Each public method and property, and the first of these classes that defines it."""
    owners = {}
    for cls in classes:
        for name in vars(cls).keys() - UNCALLED:
            is_public = name[0] != "_" or name in DUNDERS
            if is_public and (_is_method(cls, name) or _is_property(cls, name)):
                owners.setdefault(name, cls)
    return owners


def _is_property(cls, name):
    return isinstance(inspect.getattr_static(cls, name), property | cached_property)


def _is_method(cls, name):
    return not _is_property(cls, name) and inspect.isroutine(getattr(cls, name))


def _method(cls, name):
    """Its parameters, as a call on an instance sees them."""
    member = inspect.getattr_static(cls, name)
    parameters = _parameters(getattr(member, "__func__", member))
    return parameters if isinstance(member, staticmethod) else parameters[1:]


def _parameters(function):
    return list(inspect.signature(function).parameters.values())


def _compare_parameters(label, our_list, their_list):
    ours, theirs = (
        {STARS.get(each.kind, each.name): each for each in side} for side in (our_list, their_list)
    )
    if ours.keys() != theirs.keys() and list(ours) == list(STARS.values()):
        yield f"{label} takes anything"
        return
    yield from (f"{label}({name}) is only ours" for name in ours.keys() - theirs.keys())
    yield from (f"{label}({name}) is only theirs" for name in theirs.keys() - ours.keys())
    our_places, their_places = (
        [each.name for each in side if each.kind in BY_PLACE] for side in (our_list, their_list)
    )
    for name in ours.keys() & theirs.keys():
        mine, original = ours[name], theirs[name]
        if mine.kind != original.kind:
            kinds = f"{mine.kind.description}, not {original.kind.description}"
            yield f"{label}({name}) is {kinds}"
        elif name in our_places and our_places.index(name) != their_places.index(name):
            places = f"{our_places.index(name) + 1}, not {their_places.index(name) + 1}"
            yield f"{label}({name}) is in place {places}"
        if not _same_default(mine.default, original.default):
            yield f"{label}({name}) defaults to {_shown(mine)}, not {_shown(original)}"


def _same_default(ours, theirs):
    if isinstance(theirs, Expression):
        return repr(literal(ours)) == ALIASES.get(theirs.text, theirs.text)
    return ours == theirs and isinstance(ours, bool) == isinstance(theirs, bool)


def _shown(parameter):
    return "nothing" if parameter.default is Parameter.empty else repr(literal(parameter.default))
