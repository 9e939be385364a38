"""Each of mmcv's autograd functions by its name, and lists of arguments for its `apply`."""

from importlib import import_module

from compat._shared.function import Function

from ...migration.calls import FUNCTIONS

# mmcv 1.x's own few are made on demand, and pass through the same base.
CLASSES = {
    cls.__name__: cls
    for cls in Function.__subclasses__()
    if cls.__module__.startswith("compat.mmcv.ops.") and "corner_pool" not in cls.__module__
}


def _name_in_the_calls(cls):
    members = vars(import_module(cls.__module__)).items()
    linked = (name for name, each in members if getattr(each, "__self__", None) is cls)
    return next(linked, cls.__name__)


CALLS = {name: FUNCTIONS["mmcv"][_name_in_the_calls(cls)] for name, cls in CLASSES.items()}
