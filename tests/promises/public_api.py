"""Describes the public API. `python -m tests.promises.public_api` adds what is new to api.txt.

A description maps each name to a set of facts. It leaves out whatever is inherited from other
packages, so it is the same under every version of torch and Python.
"""

import argparse
import ast
import builtins
import enum
import inspect
import pkgutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

import compat
from compat._bench import workloads
from compat._ops import all_ops
from compat.cli import _arguments
from compat.dispatch import backends
from compat.dispatch._contract import contract_of

from . import pickle_paths

SNAPSHOT = Path(__file__).with_name("api.txt")
OPERATORS = "init new call len iter getitem add radd iadd enter exit"
DUNDERS = {f"__{name}__" for name in OPERATORS.split()}
# Hooks that torch and diffusers call, and classes that only compat builds.
HOOKS = {"extra_repr", "extract_init_dict"}
BUILT_BY_US = {"BasicOperation", "Recording", "Rollout", "TransformerEngineBaseModule"}


def describe() -> dict[str, set[str]]:
    names = commands() | registry()
    for module in ["compat.mmcv._ext", *public_modules("compat")]:
        names[module] = {"module"}
        module = import_module(module)
        for name in exported(module):
            names[f"{module.__name__}:{name}"] = facts_of(getattr(module, name))
    return names


def public_modules(name):
    """Of compat.backends, the packages are our own backends, which offer nothing by import."""
    if name != "compat.scheduler" or find_spec("diffusers"):
        yield name
        folders = import_module(name).__dict__.get("__path__", [])
        for _, child, is_package in pkgutil.iter_modules(folders):
            private = child[0] == "_" or (is_package and name == "compat.backends")
            if not private and f"{name}.{child}" != "compat.ops":
                yield from public_modules(f"{name}.{child}")


def exported(module):
    if module is compat:
        return [name for name in dir(compat) if name[0] != "_"] + ["__version__"]
    if module.__name__ == "compat.mmcv":  # The rest is mmcv-lite's.
        return ["ops"]
    own = [
        name
        for name, value in vars(module).items()
        if name[0] != "_"
        and (getattr(value, "__module__", "") == module.__name__ or name.isupper())
    ]
    lookup = vars(module).get("__getattr__")
    stand_ins = inspect.getclosurevars(lookup).nonlocals.get("known", []) if lookup else []
    return [*vars(module).get("__all__", own), *stand_ins, *vars(module).keys() & {"__version__"}]


def facts_of(value):
    if inspect.isclass(value) and not hasattr(value, "_is_stand_in"):
        return class_facts(value)
    is_fixture = getattr(value, "__name__", "").startswith("compat_")
    return {signature("call", value)} if inspect.isroutine(value) and not is_fixture else set()


@cache
def class_facts(cls):
    if issubclass(cls, enum.Enum):
        return {f".{member.name}" for member in cls}
    facts = {f"is a {base.__name__}" for base in cls.__mro__[1:] if is_public_base(base)}
    for base in filter(is_ours, cls.__mro__):
        facts |= {f".{name}" for name in attributes(base) if name[0] != "_"}
        for name, member in vars(base).items():
            if (name[0] != "_" or name in DUNDERS) and member is inspect.getattr_static(cls, name):
                facts.add(member_fact(name, member))
    built_by_us = cls.__name__ in BUILT_BY_US
    left_out = HOOKS | ({"__init__"} if built_by_us else set())
    return {fact for fact in facts if fact.split("(")[0] not in left_out}


def is_ours(cls):
    # `_base` holds a stand-in for mmengine's class, on machines that lack it.
    return cls.__module__.startswith("compat.") and cls.__module__ != "compat.mmcv.ops._base"


@cache
def exported_shared_classes():
    """The classes of `compat._shared` that a public module offers."""
    modules = map(import_module, public_modules("compat"))
    values = [getattr(module, name) for module in modules for name in exported(module)]
    classes = filter(inspect.isclass, values)
    return {cls for cls in classes if cls.__module__.startswith("compat._shared.")}


def is_public_base(cls):
    if is_ours(cls):
        return "._" not in f"{cls.__module__}.{cls.__name__}" or cls in exported_shared_classes()
    homes = (builtins, torch.nn) if cls is not object else ()
    return any(getattr(home, cls.__name__, None) is cls for home in homes)


@cache
def attributes(cls):
    """Its annotated fields, and what its methods assign to `self`."""
    names = set(inspect.get_annotations(cls))
    for method in filter(inspect.isfunction, vars(cls).values()):
        if inspect.unwrap(method).__code__.co_filename == inspect.getfile(cls):
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        names.add(name)
    return names


def member_fact(name, member):
    function = getattr(member, "__func__", member)
    if isinstance(member, property | cached_property) or not inspect.isfunction(function):
        return f".{name}"
    takes_no_self = isinstance(member, staticmethod) and name != "__new__"
    return signature(name, function, skipped=0 if takes_no_self else 1)


class Literal(str):
    __repr__ = str.__str__


def signature(name, function, skipped=0):
    parameters = [
        each.replace(annotation=each.empty, default=literal(each.default))
        for each in list(inspect.signature(function).parameters.values())[skipped:]
    ]
    return f"{name}{inspect.Signature(parameters)}"


def literal(value):
    if value is inspect.Parameter.empty:
        return value
    if isinstance(value, enum.Enum):
        return Literal(f"{type(value).__name__}.{value.name}")
    if isinstance(value, Mapping | torch.device):
        return dict(value) if isinstance(value, Mapping) else str(value)
    return Literal("...") if "<" in repr(value) else value


def commands():
    root = _arguments.parser()
    (parsers,) = [a.choices for a in root._actions if isinstance(a, argparse._SubParsersAction)]
    names = {f"$ compat {name}": set(flags(parser)) for name, parser in parsers.items()}
    names["$ compat bench"] |= {f"workload {name}" for name in workloads.names()}
    return names | {"$ compat --version": set()}


def flags(parser):
    for place, action in enumerate(parser._get_positional_actions(), 1):
        yield f"argument {place} takes {action.nargs or 1}"
    for action in parser._get_optional_actions():
        takes = 1 if action.nargs is None else action.nargs
        for flag in set(action.option_strings) - {"-h", "--help"}:
            yield f"{flag} takes {takes}" + f", by default {action.default}" * bool(action.default)
            yield from (f"{flag} {choice}" for choice in action.choices or ())
    yield from (f"{a.dest} is required" for a in parser._get_optional_actions() if a.required)


def registry():
    """Other packages' kernels are registered by an op's name, take its arguments by place, and
    name them in limits.
    """
    names = {f"backend {name}": set() for name in backends()}
    for op in all_ops():
        contract = contract_of(op)
        names[f"op {op}"] = {
            f"arguments of a kernel: {len(contract.required)}",
            f"named: {', '.join(contract.required)}",
            *[f"option {name}={default!r}" for name, default in contract.options.items()],
        }
    return names


def breaks(promised, present):
    """A line for each promised name or fact that no longer holds."""
    for name, facts in promised.items():
        if name not in present:
            if find_spec("diffusers") or not name.startswith("compat.scheduler"):
                yield f"{name} is gone"
            continue
        for old in facts - present[name]:
            now = [new for new in present[name] if new.split("(")[0] == old.split("(")[0]]
            if not (now and takes_every_call(old, now[0])):
                yield f"{name}: {old} is " + (f"now {now[0]}" if now else "gone")
        yield from (f"{name}: {new}" for new in present[name] - facts if "is required" in new)


def takes_every_call(old, new):
    """Whether signature `new` only adds optional parameters to `old`, after its positional ones."""
    (old_places, old_keywords), (places, keywords) = parameters(old), parameters(new)
    added = places[len(old_places) :]
    if places[: len(old_places)] != old_places or (added and "*" in old_keywords):
        return False
    keywords |= set(added)
    return old_keywords <= keywords and all(
        "=" in each or each in ("*", "**") for each in keywords - old_keywords
    )


def parameters(signature):
    """The positional ones in order, and the set of the others."""
    args = ast.parse(f"def {signature}: ...").body[0].args
    by_place = args.posonlyargs + args.args
    defaults = [None] * (len(by_place) - len(args.defaults)) + args.defaults
    texts = [
        arg.arg + (f"={ast.unparse(default)}" if default else "")
        for arg, default in zip(
            by_place + args.kwonlyargs, defaults + args.kw_defaults, strict=True
        )
    ]
    stars = ["*"] * bool(args.vararg) + ["**"] * bool(args.kwarg)
    return texts[: len(by_place)], {*texts[len(by_place) :], *stars}


def read(text):
    """Blocks of names, and under each block the indented facts that hold for all of them."""
    names = {}
    for block in filter(None, text.split("\n\n")):
        facts = {line.strip() for line in block.splitlines() if line[0] == " "}
        names |= {line: facts for line in block.splitlines() if line[0] != " "}
    return names


def written(names):
    alike = defaultdict(list)
    for name, facts in sorted(names.items()):
        alike[tuple(sorted(facts))].append(name)
    blocks = [[*group, *[f"    {fact}" for fact in facts]] for facts, group in alike.items()]
    return "\n\n".join(map("\n".join, blocks)) + "\n"


if __name__ == "__main__":
    import_module("compat.scheduler")  # Without diffusers its names would be dropped.
    present = describe()
    if broken := list(breaks(read(SNAPSHOT.read_text()), present)):
        sys.exit("\n".join(["api.txt only grows, and these would break a program:", *broken]))
    SNAPSHOT.write_text(written(present))
    pickle_paths.add_new(present)
