"""A project's own modules that have the name of a replaced library, or of compat."""

import sys
from pathlib import Path

import pytest

from compat.migration._source.clash import clashes
from compat.migration._source.files import find_project
from compat.migration._source.forks import find_forks

RUN = ("-m", "compat", "run")
SCRIPT = "if __name__ == '__main__':\n    pass"
WHOSE = "from importlib.util import find_spec\nprint(find_spec('spconv').origin)"


@pytest.mark.parametrize(
    ("files", "forks"),
    [
        ({"spconv/__init__.py": "", "mmcv.py": ""}, ["mmcv.py", "spconv"]),
        ({"third_party/spconv/__init__.py": ""}, ["third_party/spconv"]),
        ({"__init__.py": "", "x/setup.py": "", "x/spconv/__init__.py": ""}, ["x/spconv"]),
        ({"t/__init__.py": "", "t/spconv/__init__.py": "", "t/train.py": SCRIPT}, ["t/spconv"]),
        ({"spconv/pytorch.py": "", "a.py": "from spconv import pytorch"}, ["spconv"]),
        ({".gitignore": "spconv", "spconv/__init__.py": ""}, ["spconv"]),
        ({"net/__init__.py": "", "net/spconv/__init__.py": ""}, []),
        ({"net/spconv/__init__.py": "", "a.py": "from net.spconv import x"}, []),
        ({"configs/spconv/small.py": "", "a.py": "import spconv.pytorch"}, []),
        ({"wrappers/spconv.py": "import spconv.pytorch"}, []),
        ({"target/spconv/__init__.py": "", "target/spconv_cu120-2.3.dist-info/METADATA": ""}, []),
        ({"x/spconv/__init__.py": "", "x/spconv_cu120.egg-info/PKG-INFO": ""}, ["x/spconv"]),
    ],
)
def test_a_fork_is_what_an_import_could_reach(project, files, forks):
    project(files)
    assert [str(each.path) for each in find_forks(find_project(Path()))] == forks


@pytest.mark.parametrize("part", ["tools", "tools/train.py", "spconv"])
def test_a_part_of_a_project_knows_of_its_fork(project, part):
    root = project({"spconv/__init__.py": "", "tools/train.py": ""})
    assert [each.path.resolve() for each in find_forks(find_project(Path(part)))] == [
        root / "spconv"
    ]


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"compat/six.py": ""}, ["compat"]),
        ({"src/compat/six.py": "", "src/a.py": "import compat.six"}, ["src/compat"]),
        ({"t/__init__.py": "", "t/compat.py": "", "t/train.py": SCRIPT}, ["t/compat.py"]),
        ({"t/__init__.py": "", "t/compat.py": "", "t/n.ipynb": ""}, ["t/compat.py"]),
        ({"__init__.py": "", "compat.py": "", "a.py": "from compat import six"}, ["compat.py"]),
        ({"__init__.py": "", "compat.py": "", "a.py": "import compat\ncompat.six"}, ["compat.py"]),
        ({"compat.pyc": ""}, ["compat.pyc"]),
        ({"compat/notes.md": "", "tests/compat/test_old.py": ""}, []),
        ({"t/__init__.py": "", "t/compat.py": SCRIPT, "t/a.py": f"from . import b\n{SCRIPT}"}, []),
        ({"t/__init__.py": "", "t/compat.py": "", "t/a.py": "from compat.mmcv import ops"}, []),
        ({"t/__init__.py": "", "t/compat.py": "", "t/a.py": "from compat import install"}, []),
    ],
)
def test_every_clash_with_compat_is_found(project, files, found):
    project(files)
    assert list(map(str, clashes(Path(), find_project(Path()).sources))) == found


@pytest.mark.parametrize("program", [["t/train.py"], ["env", "python", "t/train.py"]])
def test_run_refuses_a_script_beside_a_namespace_named_compat(project, python, program):
    project({"t/compat/six.py": "", "t/train.py": ""})
    assert "t/compat: the project's own module" in python(*RUN, *program, status=1).stderr


def test_a_clash_that_only_a_shell_script_leads_to_is_told(project, python):
    project({"t/compat.py": "", "t/train.py": ""})
    done = python(*RUN, "sh", "-c", '"$0" t/train.py; true', sys.executable)
    assert "t/compat.py': the project's own module" in done.stderr


def test_run_keeps_a_fork_and_says_so_unless_the_library_is_named(project, python):
    root = project({"src/spconv/__init__.py": "", "src/train.py": WHOSE})
    kept = python(*RUN, "src/train.py")
    assert kept.stdout == f"{root}/src/spconv/__init__.py\n"
    assert kept.stderr.count("keeps the program's own spconv") == 1
    named = python(*RUN, "--only", "spconv", "src/train.py")
    assert ("/compat/spconv/" in named.stdout, named.stderr) == (True, "")


def test_install_keeps_a_fork_that_is_imported_already_or_put_on_the_path_later(project, python):
    program = """
        import sys, mmcv.ops, compat
        from importlib import metadata
        compat.install()
        sys.path.insert(0, "third_party")
        import mmcv.ops.nms, spconv.pytorch, transformer_engine
        print(mmcv.ops.nms.whose, spconv.pytorch.whose, transformer_engine.whose)
        print(list(metadata.distributions(name="transformer_engine")))
    """
    modules = ["mmcv/__init__.py", "mmcv/ops/__init__.py", "mmcv/ops/nms.py"]
    modules += [f"third_party/spconv/{name}.py" for name in ("__init__", "pytorch")]
    project(dict.fromkeys([*modules, "third_party/transformer_engine.py"], "whose = 'own'"))
    project({"a.py": program})
    done = python("-c", "import sys; del sys.modules['mmcv']; import a")
    assert done.stdout == "own own own\n[]\n"
    assert done.stderr.count("keeps the program's own") == 3


@pytest.mark.parametrize(
    "files",
    [
        {"site-packages/spconv/__init__.py": ""},
        {"target/spconv/__init__.py": "", "target/spconv_cu120-2.3.dist-info/METADATA": ""},
        {"checkouts/spconv/setup.py": ""},
        {"wrappers/spconv.py": "import spconv.pytorch"},
    ],
)
def test_what_an_installer_wrote_or_a_wrapper_is_no_fork(project, python, files):
    root = project(files | {"train.py": WHOSE})
    done = python(*RUN, "train.py", path=root / next(iter(files)).partition("/")[0])
    assert ("/compat/spconv/" in done.stdout, done.stderr) == (True, "")


@pytest.mark.parametrize(("tree", "is_kept"), [("elsewhere", False), ("work/third_party", True)])
def test_an_editable_install_is_a_fork_only_inside_the_project(
    project, python, monkeypatch, tree, is_kept
):
    built = {f"{tree}/spconv/__init__.py": "", f"{tree}/spconv_cu120.egg-info/PKG-INFO": ""}
    root = project({**built, "work/whose.py": WHOSE})
    monkeypatch.chdir(root / "work")
    done = python(*RUN, "whose.py", path=root / tree)
    assert done.stdout.startswith(str(root / tree)) == is_kept
    assert ("keeps the program's own spconv" in done.stderr) == is_kept
