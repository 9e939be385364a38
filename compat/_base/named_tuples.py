"""A named tuple's `_asdict` and `_replace`, at which the dynamo of torch 2.8 breaks its graph."""

from typing import Any, NamedTuple, TypeVar

_Record = TypeVar("_Record", bound=NamedTuple)


def fields_of(record: NamedTuple) -> dict[str, Any]:
    """Return a named tuple's values by their names."""
    return {name: record[place] for place, name in enumerate(type(record)._fields)}


def replaced(record: _Record, **changes: Any) -> _Record:
    """Return a copy of a named tuple, with new values in the named fields."""
    kind: Any = type(record)
    copy: _Record = kind(**{**fields_of(record), **changes})
    return copy
