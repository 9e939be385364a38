"""Finding and reading a project's files, whatever state they are in."""

import json
import os
from pathlib import Path

import pytest

from compat.migration._source import files
from compat.migration._source.files import find_project
from compat.migration._source.names import resolve_names
from compat.migration._source.reading import Unreadable
from compat.migration._source.requirements import read_requirements
from compat.migration._source.source import read_source


def notebook(*cells, **metadata):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    title = {"cell_type": "markdown", "source": ["import prose"]}
    return json.dumps({"cells": [title, *code], "metadata": metadata}, indent=1).encode()


def imports(source):
    return {each.name: source.place(each.line) for each in resolve_names(source.tree).imports}


@pytest.mark.parametrize(
    ("cell", "line", "commands"),
    [
        ("import a", 1, []),
        ("!pip install it's \\\n  b\nimport a", 3, ["pip install it's b"]),
        ("%pip install b\r\nimport a\r\n", 2, ["pip install b"]),
        ("pip install b\nimport a", 2, ["pip install b"]),
        ("if x:\n    files = !ls (\n    import a", 3, ["ls ("]),
        ("x = (1\n% 2\n!= 3)\ny = '''\n!no\n'''\nrun -1\nimport a", 8, []),
        ("np.sum?\n??np\nimport a  # Why?", 3, []),
        ("%time import a", 1, []),
        ("%timeit -n 3 -q import a", 1, []),
        ("\n%%capture out\n!ls\nimport a", 4, ["ls"]),
        ("%%writefile train.py\nimport a", 2, []),
        ("  await f()\n  import a", 2, []),
        (">>> if x:\n...     import a", 2, []),
    ],
)
def test_a_cell_is_read_as_ipython_reads_it(project, cell, line, commands):
    source = read_source(project({"n.ipynb": notebook("x = 1\n", cell)}) / "n.ipynb")
    assert (imports(source), source.unread) == ({"a": (line, 3)}, [])
    assert [each.text for each in source.commands] == commands


def test_a_cell_that_is_not_python_costs_only_itself(project):
    cells = ["x = 1\ndef (", "%%bash\n# Set up.\npip install b", "%%cython\nimport c", "import a"]
    source = read_source(project({"n.ipynb": notebook(*cells, "%%html\n<b>", "")}) / "n.ipynb")
    assert imports(source) == {"a": (1, 5)}
    assert [(source.place(n), text) for n, text in source.commands] == [((3, 3), "pip install b")]
    assert [source.place(each.number) for each in source.unread] == [(2, 2), (1, 4)]
    assert "%%cython" in source.unread[1].text


def test_a_notebook_of_format_3_is_read(project):
    old = {"worksheets": [{"cells": [{"cell_type": "code", "input": "\nimport a"}]}]}
    assert imports(read_source(project({"n.ipynb": json.dumps(old)}) / "n.ipynb")) == {"a": (2, 1)}


@pytest.mark.parametrize(
    "content",
    [
        b"# \xd6\xd0\xce\xc4\nimport a",
        b"# coding: gbk\rimport a  # \xd6\xd0\xce\xc4",
        b"\xef\xbb\xbf\r\nimport a\r\n",
        b"\x0c# \xe2\x80\xa8\nimport a",
    ],
)
def test_a_file_that_python_imports_is_read(project, content):
    assert imports(read_source(project({"a.py": content}) / "a.py")) == {"a": (2, None)}


BROKEN = {
    "nul.py": (b"import spconv\0", "null bytes"),
    "wide.py": ("import spconv".encode("utf-16"), "does not parse"),
    "codec.py": (b"# coding: klingon\n", "unknown encoding"),
    "not_text.py": (b"# coding: hex\n", "does not decode"),
    "deep.py": (b"x = " + b"-" * 100_000 + b"1", "nested too deeply"),
    "huge.py": (b"#" * 3 * 2**20, "2 MiB"),
    "cut.ipynb": (notebook("import spconv")[:-9], "not valid JSON"),
    "deep.ipynb": (b"[" * 100_000, "not valid JSON"),
    "list.ipynb": (b"[1]", "not a notebook"),
    "number.ipynb": (b'{"cells": [{"cell_type": "code", "source": 1}]}', "not a notebook"),
    "r.ipynb": (notebook("library(x)", kernelspec={"language": "R"}), "language is R"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_file_that_cannot_be_read_says_why(project, name):
    content, cause = BROKEN[name]
    with pytest.raises(Unreadable, match=cause):
        read_source(project({name: content}) / name)


def test_no_file_ends_a_command_for_the_others(project, command):
    root = project({name: content for name, (content, _) in BROKEN.items()})
    project({"z.py": "import spconv as s", "requirements.txt": b"\xff\0\xd6"})
    project({"requirements-long.txt": "mmcv==" + "9" * 5000})
    for name in ("pipe.py", "pipe.ipynb", "requirements-pipe.txt", ".gitignore"):
        os.mkfifo(root / name)
    findings = json.loads(command("scan", ".", "--json")[1])["findings"]
    assert {"z.py", "pipe.py", "nul.py"} <= {each["file"] for each in findings}
    command("migrate", ".", "--write")
    assert (root / "z.py").read_text() == "import compat.spconv as s"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements_come_without_comments(project, encoding):
    text = "# All.\r\nspconv==2.3 \\\r\n  --hash=x  # Why.\r\n\r\n-e git+https://x/y#egg=z"
    file = project({"requirements.txt": text.encode(encoding)}) / "requirements.txt"
    assert read_requirements(file) == [(2, "spconv==2.3 --hash=x"), (5, "-e git+https://x/y#egg=z")]


def test_an_environment_gives_its_dependencies(project):
    text = "channels:\n  - nvidia\ndependencies:\n- nvidia/label::cuda=12\n- pip:\n  - 'spconv'"
    file = project({"environment.yml": text}) / "environment.yml"
    assert read_requirements(file) == [(4, "cuda=12"), (6, "spconv")]


def test_each_kind_of_file_is_found(project):
    wanted = ["dev-requirements.in", "environment.yml", "requirements/a.txt", "requirements.txt"]
    others = ["a.py", "n.ipynb", "k.cu", "notes.txt", ".ipynb_checkpoints/n.ipynb", ".ci/x.yml"]
    project(dict.fromkeys([*wanted, *others, ".dev/b.py"], ""))
    found = find_project(Path())
    assert list(map(str, found.requirements)) == wanted
    assert list(map(str, found.sources + found.cuda)) == others[:3]
    assert found.passed_over == {Path(".dev"): "a hidden folder"}
    assert find_project(Path("n.ipynb")).notebooks == [Path("n.ipynb")]


def test_links_are_followed_and_each_file_is_found_once(project, monkeypatch):
    monkeypatch.setattr(files, "MOST_ENTRIES_BEHIND_A_LINK", 3)
    root = project(dict.fromkeys(["top/z/a.py", "far/b.py", "c.py"], ""))
    project({f"data/{number}.bin": "" for number in range(4)})
    links = {"top/a": "z", "top/a.py": "z/a.py", "top/c.py": "../c.py", "top/far": "../far"}
    links |= {"far/back": "../top", "far/self": ".", "top/up": "..", "top/gone.py": "gone.py"}
    for link, target in (links | {"top/data": "../data"}).items():
        (root / link).symlink_to(target)
    found = find_project(Path("top"))
    assert list(map(found.name_of, found.python)) == ["c.py", "far/b.py", "z/a.py"]
    assert {found.name_of(path): why for path, why in found.passed_over.items()} == {
        "data": "a link to over 3 files, read only in part",
        "gone.py": "a link that leads nowhere",
        "up": "a link to a folder that holds the project",
    }
