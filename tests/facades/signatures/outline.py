"""Outlines a library from its source: empty functions and classes with the original's signatures.

The source is only parsed, so it needs no GPU and nothing in it runs. An outline answers to
`inspect` as the real object would, which lets one comparison read both sides.
"""

import ast
import math
import operator
from dataclasses import dataclass
from functools import cache
from inspect import Parameter, Signature
from pathlib import Path
from pkgutil import resolve_name

import torch

OPERATORS = {ast.Pow: operator.pow, ast.Div: operator.truediv, ast.Eq: operator.eq}
WRAPPERS = {"staticmethod": staticmethod, "classmethod": classmethod, "property": property}


@dataclass(frozen=True)
class Expression:
    """A default that has no plain value, such as `Format.HYBRID`."""

    text: str

    def __repr__(self):
        return self.text


@dataclass(frozen=True)
class Module:
    name: str


@dataclass(frozen=True)
class Foreign:
    """Something that the library imports from another, by its dotted name."""

    name: str


class AutogradFunction:
    """The base of the outlines of autograd functions, whose `apply` takes what `forward` does."""

    backward = None


@dataclass(frozen=True)
class Source:
    """The packages in one folder."""

    folder: Path

    def file(self, module):
        path = self.folder.joinpath(*module.split("."))
        return next(filter(Path.exists, [path / "__init__.py", path.with_suffix(".py")]), None)

    @cache  # noqa: B019  A test run has one source.
    def find(self, module, name):
        """The outline of `from module import name`, or `None` if that would fail."""
        if not self.file(module):
            return Foreign(f"{module}.{name}")
        submodule = Module(f"{module}.{name}") if self.file(f"{module}.{name}") else None
        for statement in reversed(self._statements(module)):
            if (found := self._bound_by(statement, module, name)) is not None:
                return found
        return submodule

    @cache  # noqa: B019
    def _statements(self, module):
        return list(_unconditional(ast.parse(self.file(module).read_bytes()).body))

    def _bound_by(self, statement, module, name):
        match statement:
            case ast.FunctionDef() if statement.name == name:
                return _function(_parameters(statement.args), module, name)
            case ast.ClassDef() if statement.name == name:
                return self._class(statement, module)
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value):
                return self._value(value, module) if target == name else None
            case ast.Import(aliases):
                for alias in aliases:
                    if name == (alias.asname or alias.name.partition(".")[0]):
                        imported = alias.name if alias.asname else name
                        return Module(imported) if self.file(imported) else Foreign(imported)
            case ast.ImportFrom(_, aliases):
                origin = self._origin(statement, module)
                for alias in aliases:
                    if alias.name == "*" and self.file(origin):
                        return self.find(origin, name)
                    if (alias.asname or alias.name) == name and origin != module:
                        return self.find(origin, alias.name)
        return None

    def _origin(self, statement, module):
        if not statement.level:
            return statement.module
        parts = [*module.split("."), *[""] * (self.file(module).name == "__init__.py")]
        return ".".join(filter(None, [*parts[: -statement.level], statement.module]))

    def _value(self, node, module):
        match node:
            case ast.Name(name):
                return self.find(module, name) or Foreign(name)
            case ast.Attribute(parent, name):
                match self._value(parent, module):
                    case Module(inner) | Foreign(inner):
                        return self.find(inner, name)
                    case type() as cls:
                        return getattr(cls, name)
        return Expression(ast.unparse(node))

    def _class(self, node, module):
        bases = [self._value(base, module) for base in node.bases]
        members = dict(_members(node))
        bases = tuple(filter(None, map(_base, bases)))
        if any("dataclass" in ast.unparse(each) for each in node.decorator_list):
            inherited = [field for base in bases for field in getattr(base, "_fields", ())]
            members["_fields"] = {
                field.name: field for field in [*inherited, *_fields(node)]
            }.values()
            members.setdefault("__init__", _function(members["_fields"]))
        if AutogradFunction in bases:
            _, *parameters = members["forward"].__func__.__signature__.parameters.values()
            methods = {name: members[name] for name in members.keys() & {"forward", "symbolic"}}
            members = methods | {"apply": staticmethod(_function(parameters))}
        return type(node.name, bases, members | {"__module__": module})


def _unconditional(statements):
    """The statements of a module, with those under `if` and `try` as though they all ran."""
    for statement in statements:
        if isinstance(statement, ast.If | ast.Try):
            yield from _unconditional([*statement.orelse, *statement.body])
        else:
            yield statement


def _base(found):
    """torch's classes stand for themselves, and other libraries' add nothing that we compare."""
    if not isinstance(found, Foreign):
        return found if isinstance(found, type) else None
    if found.name.startswith("mmengine."):
        return torch.nn.Module
    if not found.name.startswith("torch."):
        return None
    cls = resolve_name(found.name)
    return AutogradFunction if cls is torch.autograd.Function else cls


def _members(node):
    for statement in node.body:
        match statement:
            case ast.FunctionDef(name, arguments, _, decorators):
                member = _function(_parameters(arguments))
                for decorator in map(ast.unparse, decorators):
                    wrap = property if decorator.endswith(".setter") else WRAPPERS.get(decorator)
                    member = wrap(member) if wrap else member
                yield name, member
            case ast.Assign([ast.Name(name)], value) if name[0] != "_":
                yield name, Expression(ast.unparse(value))


def _function(parameters, module=None, name="method"):
    def outline(*args, **kwargs): ...

    outline.__signature__ = Signature(parameters)
    outline.__module__, outline.__name__ = module, name
    return outline


def _parameters(arguments):
    by_place = [(each, Parameter.POSITIONAL_ONLY) for each in arguments.posonlyargs]
    by_place += [(each, Parameter.POSITIONAL_OR_KEYWORD) for each in arguments.args]
    defaults = [None] * (len(by_place) - len(arguments.defaults)) + arguments.defaults
    for (each, kind), default in zip(by_place, defaults, strict=True):
        yield Parameter(each.arg, kind, default=_default(default))
    if arguments.vararg:
        yield Parameter(arguments.vararg.arg, Parameter.VAR_POSITIONAL)
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        yield Parameter(each.arg, Parameter.KEYWORD_ONLY, default=_default(default))
    if arguments.kwarg:
        yield Parameter(arguments.kwarg.arg, Parameter.VAR_KEYWORD)


def _fields(node):
    yield Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
    for field in node.body:
        if isinstance(field, ast.AnnAssign) and "ClassVar" not in ast.unparse(field.annotation):
            default = _default(field.value)
            yield Parameter(field.target.id, Parameter.POSITIONAL_OR_KEYWORD, default=default)


def _default(node):
    if node is None:
        return Parameter.empty
    try:
        return _evaluate(node)
    except ValueError:
        return Expression(ast.unparse(node))


def _evaluate(node):
    """A literal's value, or that of simple arithmetic. No environment variable is set."""
    match node:
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](_evaluate(left), _evaluate(right))
        case ast.Call(ast.Name("dict"), [], keywords):
            return {each.arg: _evaluate(each.value) for each in keywords}
        case ast.Call(ast.Attribute(_, "sqrt"), [value]):
            return math.sqrt(_evaluate(value))
        case ast.Call(ast.Attribute(_, "getenv"), [_, unset]):
            return _evaluate(unset)
    return ast.literal_eval(node)
