"""Lets a function take only the arguments that it needs from a longer list, by their names."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import TypeVar

_Result = TypeVar("_Result")


def by_name(
    function: Callable[..., _Result], offered: Sequence[str], wanted: Sequence[str] | None = None
) -> Callable[..., _Result]:
    """Wrap `function` so that it can be called with values for all of `offered`, in that order.

    It gets those that its parameters name, or else those in `wanted`. A name that is not offered
    raises `TypeError` now, and not in a later call.
    """
    if wanted is None:
        wanted = list(signature(function).parameters)
    if unknown := [name for name in wanted if name not in offered]:
        asker = getattr(function, "__qualname__", function)
        raise TypeError(f"{asker} asks for {unknown}, but the arguments are {list(offered)}")
    if list(wanted) == list(offered):
        return function
    places = tuple(offered.index(name) for name in wanted)
    if len(places) == 1:  # Most limits read one argument, and they run on every call.
        (only,) = places
        return lambda *args: function(args[only])
    return lambda *args: function(*[args[place] for place in places])
