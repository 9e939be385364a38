"""Every public module, function and class opens its docstring with a whole sentence."""

import inspect
import re
from importlib import import_module

import pytest

from ..promises.public_api import describe

# These keep their small first letter at the start of a sentence.
PROPER_NAMES = (
    "flash_attn|compat|cumm|diffusers|mmcv|mmdet|mmengine|mx_driving|spconv|torch|transformers"
)


def fault(docstring):
    """Why the first line cannot be read alone, or `None`."""
    lines = inspect.cleandoc(docstring or "").splitlines()
    if not lines:
        return "has no docstring"
    if not re.search(r"\.[\"')]?$", lines[0]):
        return "has no full stop at the end of its first line"
    if not re.match(rf"[A-Z`\d]|({PROPER_NAMES})", lines[0]):
        return "does not start with a capital"
    if len(lines[0].split()) < 3 or re.match(r"(Of|See|It|Its|They|Their)\b", lines[0]):
        return "leaves out its subject"
    return None


def public_objects():
    for key, facts in describe().items():
        module, _, name = key.partition(":")
        if facts == {"module"}:
            yield key, import_module(key)
        elif name and key.startswith("compat"):
            value = getattr(import_module(module), name)
            if inspect.isclass(value) or inspect.isroutine(value):
                yield key, value


def test_each_public_name_says_what_it_is():
    objects = dict(public_objects())
    assert {"compat", "compat:install", "compat.spconv.pytorch:SubMConv3d"} <= objects.keys()
    # `__doc__`, unlike `inspect.getdoc`, does not take a base class's words for a class's own.
    faults = [f"{key} {why}" for key, value in objects.items() if (why := fault(value.__doc__))]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("docstring", "is_whole"),
    [
        ("Return the boxes that are kept.\n\n    Args:\n        boxes: ...", True),
        ("mmcv's layer, on any device.", True),
        (None, False),
        ("Of (cx, cy, w, h, radians).", False),
        ("See `initialize_ub`.", False),
        ("Return the boxes that\n    are kept.", False),
        ("returns the boxes that are kept.", False),
        ("Window(size, stride)", False),
    ],
)
def test_the_rule(docstring, is_whole):
    assert (fault(docstring) is None) == is_whole
