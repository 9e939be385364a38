"""The private paths by which a pickle may name something of ours. The list only grows.

A pickle names a class or a function by the module that defines it, which for many public names is
a private one. Those are found here. A private class that a public object holds is added by hand.
"""

import inspect
from pathlib import Path
from pkgutil import resolve_name

LIST = Path(__file__).with_name("pickle_paths.txt")


def promised():
    return set(LIST.read_text().split())


def private_paths_of(public_names):
    """Takes names as api.txt has them, and yields `module:name` for each that pickles privately."""
    for name in public_names:
        if name.startswith("compat") and ":" in name:
            public = resolve_name(name)
            # `SomeFunction.apply` may be a plain function too, and a function may be one.
            apply = getattr(public, "__dict__", {}).get("apply")
            for value in (public, apply, getattr(public, "__self__", None)):
                value = getattr(value, "__func__", value)
                if inspect.isfunction(value) or inspect.isclass(value):
                    path = f"{value.__module__}:{value.__qualname__}"
                    is_private = "._" in path or ":_" in path
                    is_method = value.__name__ != value.__qualname__  # It goes with its class.
                    is_ours = path.startswith("compat.") and is_private and not is_method
                    if is_ours and _leads_to(path, value):
                        yield path


def _leads_to(path, value):
    try:
        return resolve_name(path) is value
    except (AttributeError, ValueError):  # It was made inside a function, and cannot be pickled.
        return False


def add_new(public_names):
    paths = promised() | set(private_paths_of(public_names))
    LIST.write_text("".join(f"{path}\n" for path in sorted(paths)))
