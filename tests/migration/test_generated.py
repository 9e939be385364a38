import runpy
from pathlib import Path

from compat.migration import _catalogue

ROOT = Path(__file__).parents[2]


def tool(name):
    return runpy.run_path(str(ROOT / "tools" / f"{name}.py"))


def test_the_catalogue_is_current():
    assert _catalogue.FILE.read_text() == tool("catalogue")["survey"]() + "\n"


def test_the_support_table_is_current():
    assert (ROOT / "docs/support.md").read_text() == tool("support_table")["markdown"]() + "\n"
