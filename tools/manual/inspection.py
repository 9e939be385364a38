"""Shows mkdocstrings what reading the source cannot: lazy names, assignments and factories."""

import inspect
from contextlib import suppress
from typing import Any

import griffe

from tools.manual.names import PROPERTIES, Name, homes, public_names

_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: griffe.ParameterKind.positional_only,
    inspect.Parameter.POSITIONAL_OR_KEYWORD: griffe.ParameterKind.positional_or_keyword,
    inspect.Parameter.VAR_POSITIONAL: griffe.ParameterKind.var_positional,
    inspect.Parameter.KEYWORD_ONLY: griffe.ParameterKind.keyword_only,
    inspect.Parameter.VAR_KEYWORD: griffe.ParameterKind.var_keyword,
}


class PublicPaths(griffe.Extension):
    """Puts each public function, class and constant at its path in the reference."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        for name in dict.fromkeys(homes().values()):
            place(name, pkg.modules_collection)
        for names in public_names().values():
            for name in names:
                if name.is_constant:
                    _place_constant(name, pkg.modules_collection[name.module])


def place(name: Name, modules: griffe.ModulesCollection) -> None:
    """Make `name.path` lead to the object's source, or else to what `inspect` says of it."""
    module, value = modules[name.module], name.value
    found = None
    with suppress(KeyError):
        found = modules[f"{value.__module__}.{value.__qualname__}"]
    if not isinstance(found, griffe.Class | griffe.Function):
        is_class = inspect.isclass(value)
        found = _class(name.name, value) if is_class else _function(name.name, value)
        module.set_member(name.name, found)
    elif found.path != name.path:
        module.members[name.name] = griffe.Alias(name.name, found, parent=module)
    if isinstance(found, griffe.Class):
        _complete(found, name)


def _place_constant(name: Name, module: griffe.Module) -> None:
    """An assignment in the module keeps its docstring, and any other constant shows its value."""
    if not isinstance(module.members.get(name.name), griffe.Attribute):
        module.members[name.name] = griffe.Attribute(
            name.name, value=repr(name.value), parent=module
        )


def _complete(cls: griffe.Class, name: Name) -> None:
    """Add the methods that have no `def` in the class or its bases, as in `apply = ...`."""
    for method in ["__init__", *name.methods]:
        value, known = getattr(name.value, method), cls.all_members.get(method)
        if isinstance(value, PROPERTIES):
            if known is None:
                cls.set_member(method, griffe.Attribute(method, docstring=_docstring(value)))
        elif inspect.isfunction(value) or inspect.ismethod(value):
            # A constructor from another package would bring that package's docstring.
            is_foreign = method == "__init__" and not value.__module__.startswith("compat.")
            if not is_foreign and (known is None or not known.is_function):
                cls.set_member(method, _function(method, value))


def _class(name: str, value: type) -> griffe.Class:
    return griffe.Class(name, docstring=_docstring(value))


def _function(name: str, value: Any) -> griffe.Function:
    signature = inspect.signature(value)
    parameters = [
        griffe.Parameter(
            each.name,
            kind=_KINDS[each.kind],
            annotation=_annotation(each.annotation),
            default=None if each.default is each.empty else repr(each.default),
        )
        for each in signature.parameters.values()
    ]
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*parameters),
        returns=_annotation(signature.return_annotation),
        docstring=_docstring(value),
    )


def _annotation(annotation: Any) -> str | None:
    if annotation is inspect.Parameter.empty:
        return None
    return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)


def _docstring(value: object) -> griffe.Docstring | None:
    text = inspect.getdoc(value)
    return griffe.Docstring(text, parser="google") if text else None
