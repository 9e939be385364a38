"""Our facade has the modules, names and signatures of the wheel, whose source is only parsed."""

import ast
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import mx_driving

from ....facades.signatures.comparison import differences
from ....facades.signatures.outline import Source
from ....promises.public_api import public_modules
from .deliberate import DIFFERENCES, LEFT_OUT

ROOT = Path(mx_driving.__file__).parent
SOURCE = Source(ROOT.parent)


def their_modules():
    for file in ROOT.rglob("*.py"):
        parts = file.relative_to(ROOT.parent).with_suffix("").parts
        if "packages" not in parts:
            yield ".".join(parts).removesuffix(".__init__")


def their_names(module):
    """Its `__all__`, or what it takes from mx_driving's other modules, or else its ops."""
    body = ast.parse(SOURCE.file(module).read_bytes()).body
    assigned = {
        ast.unparse(each.targets[0]): each.value for each in body if isinstance(each, ast.Assign)
    }
    if "__all__" in assigned:
        return [name for name in ast.literal_eval(assigned["__all__"]) if name[0] != "_"]
    if module.startswith("mx_driving.ops."):
        return [name for name, value in assigned.items() if ast.unparse(value).endswith(".apply")]
    imports = [each for each in body if isinstance(each, ast.ImportFrom) and each.level]
    return [alias.name for each in imports for alias in each.names] * (module.count(".") == 1)


def assert_listed(found, reasons):
    patterns = [pattern for lines in reasons.values() for pattern in lines]
    matches = {(line, each) for line in found for each in patterns if fnmatchcase(line, each)}
    report = [f"not listed: {line}" for line in sorted(found - {line for line, _ in matches})]
    report += [f"listed, but gone: {each}" for each in {*patterns} - {each for _, each in matches}]
    assert not report, "\n".join(report)


def test_every_omission_is_deliberate():
    assert len(their_names("mx_driving")) == 86
    missing = set()
    for module in their_modules():
        try:
            ours = import_module(f"compat.{module}")
        except ModuleNotFoundError:
            missing.add(module)
        else:
            missing |= {
                f"{module}.{name}" for name in their_names(module) if not hasattr(ours, name)
            }
    assert_listed(missing, LEFT_OUT)


def test_every_difference_is_deliberate():
    assert_listed(differences(SOURCE, public_modules("compat.mx_driving")), DIFFERENCES)
