"""`migrate` changes no byte but those of the imports, and its diff does what `--write` does."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from compat.cli import main

CELLS = [
    "!pip install spconv\n# \U0001f600 \u4e2d\nx = '\u00e9'; import @spconv as s\r\n",
    '%%time\n  from importlib import import_module\n  import_module("@spconv.pytorch")',
    "def (\nimport spconv",
    "%time from @mmcv.ops import nms",
]


def notebook(split=lambda text: text.splitlines(keepends=True), **layout):
    output = {"output_type": "stream", "text": ["import spconv"], "source": "import spconv"}
    cells = [{"cell_type": "markdown", "source": "import spconv"}]
    cells += [{"outputs": [output], "source": split(text), "cell_type": "code"} for text in CELLS]
    return json.dumps({"metadata": {"x": 1.0}, "cells": cells}, **layout).encode()


# An @ stands where "compat." is to come.
FILES = {
    "bom.py": b"\xef\xbb\xbfimport @spconv.pytorch as s\r\n\r\nx = 1",
    "latin.py": b"# coding: latin-1\nif '\xe9':\n\tfrom   @spconv.pytorch \\\n\t\timport *",
    "gbk.py": b"# coding: gbk\nx = '\xd6\xd0'; import @spconv as s  # \xd6\xd0\xce\xc4\n",
    "undeclared.py": b"# \xd6\xd0\xce\xc4\nimport @spconv as s  # \xd6\xd0\xce\xc4\n",
    "spaces.py": b"try: import os ; from @mmcv . ops import nms\r\nexcept Exception : pass\n",
    "mac.py": b"import @spconv as s\rx = 1\r",
    "controls.py": b"\x0c\nimport @spconv as s # \x1b[2J \xe2\x80\xa8\n\n\n# import spconv",
    "deep.py": b"import @spconv as s\nx = " + b"1 + " * 400 + b"1",
    'net/a b\t"\\\x1b\n\u4e2d\udcff.py': b"import @spconv as s\n",
    "-a.py": b"import @spconv as s\n",
    "jupyter.ipynb": notebook(indent=1, ensure_ascii=False) + b"\n",
    "windows.ipynb": b"\xef\xbb\xbf" + notebook(indent="\t").replace(b"\n", b"\r\n"),
    "compact.ipynb": notebook(split=str, separators=(",", ":")),
    ".hidden/linked.py": b"import @spconv as s\n",
}


def contents(folder):
    return {name: (folder / name).read_bytes() for name in FILES}


def filled(prefix):
    return {name: content.replace(b"@", prefix) for name, content in FILES.items()}


@pytest.fixture
def top(project):
    top = project({f"top/{name}": content for name, content in filled(b"").items()}) / "top"
    project({"far.py": "import mx_driving"})
    (top / "link.py").symlink_to(".hidden/linked.py")
    (top / "far.py").symlink_to("../far.py")
    return top


def test_write_changes_no_other_byte_and_nothing_outside(top, command):
    status, output, _ = command("migrate", "top", "--write")
    assert (status, contents(top)) == (0, filled(b"compat."))
    assert ((top / "link.py").is_symlink(), (top / "far.py").read_text()) == (
        True,
        "import mx_driving",
    )
    assert "top/far.py: left alone: a link leads to it, outside the project" in output
    assert "top/jupyter.ipynb:cell 4:1: left alone: it does not parse" in output
    assert command("migrate", "top", "--write")[1].startswith("Nothing to rewrite.")


@pytest.mark.skipif(not shutil.which("git"), reason="it needs git")
@pytest.mark.parametrize(
    ("start", "path", "applied_in"),
    [("", "top", ""), ("top", "{}", "top"), ("top/net", "..", "top")],
)
def test_the_diff_does_what_write_does(top, capsysbinary, start, path, applied_in):
    os.chdir(top.parent / start)
    assert main(["migrate", path.format(top)]) == 0
    diff = capsysbinary.readouterr().out
    assert contents(top) == filled(b"")
    assert (f"applies in {top}.".encode() in diff) == (start != applied_in)
    assert b"`git apply -p0`" in diff
    subprocess.run(["git", "apply", "-p0"], input=diff, cwd=top.parent / applied_in, check=True)
    assert contents(top) == filled(b"compat.")


def test_on_a_terminal_the_diff_is_text(top, command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    diff = command("migrate", "top")[1]
    assert all(line.expandtabs().isprintable() for line in diff.split("\n"))
    assert "+x = '\u4e2d'; import compat.spconv as s" in diff


def test_a_link_that_is_named_is_followed(top, command):
    command("migrate", "top/far.py", "--write")
    assert (top.parent / "far.py").read_text() == "import compat.mx_driving as mx_driving"
