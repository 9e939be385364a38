"""A rewritten program does what it did, or `migrate` leaves the line and says why."""

import pytest

PROBES = """
    import importlib, importlib.util, pkgutil, sys
    from importlib import import_module as load
    from unittest import mock

    print("spconv.pytorch" in sys.modules)
    if importlib.util.find_spec("transformer_engine"):
        import transformer_engine.pytorch as te
        print(te.Linear, sys.modules["transformer_engine.pytorch"] is te)
    print(importlib.util.find_spec(name="mx_driving") is not None)
    print(load('''spconv.pytorch''').SubMConv3d, "spconv.pytorch" in sys.modules)
    print(pkgutil.resolve_name("spconv.pytorch:SparseSequential"))
    import spconv.pytorch as spconv
    with mock.patch("spconv.pytorch.SubMConv3d", "patched"):
        print(spconv.SubMConv3d, sys.modules.get("spconv.pytorch") is spconv)
"""
PATCHES = """
    from unittest import mock
    import mmcv, other

    def show():
        print(mmcv.imread, other.imread(), mmcv.ops.nms, other.nms())

    import mmcv.ops
    mmcv.ops.nms = "our nms"
    mmcv.imread = "patched"
    show()
    other.patch()
    show()
    with mock.patch.object(mmcv, "imread", "for a while"):
        show()
    show()
    del mmcv.imread
    print(hasattr(other.mmcv, "imread"))
"""
OTHER = """
    import mmcv

    def imread():
        return mmcv.imread

    def patch():
        mmcv.imread = "from elsewhere"

    def nms():
        from mmcv.ops import nms
        return nms
"""


def test_a_program_prints_the_same_before_under_run_and_after_under_python(
    project, command, python
):
    installed = {
        "site-packages/mmcv/__init__.py": "imread = 'original'",
        "site-packages/sitecustomize.py": "import sys; sys.modules['mmengine'] = None",
    }
    programs = {"probes.py": PROBES, "patches.py": PATCHES, "other.py": OTHER}
    start = "import gc, os; gc.disable(); import probes, patches; print(flush=True); os._exit(0)"
    site = project(installed | programs | {"start.py": start}) / "site-packages"
    before = python("-m", "compat", "run", "start.py", path=site).stdout
    assert "still needed" not in command("migrate", ".", "--write")[1]
    assert python("start.py", path=site).stdout == before
    assert "for a while for a while our nms our nms" in before


@pytest.mark.parametrize(
    "line",
    [
        "importlib.metadata.version('spconv-cu120')",
        "pkg_resources.require('spconv>=2.1')",
        "__import__('spconv.pytorch')",
        "importlib.import_module('.pytorch', 'spconv')",
        "importlib.import_module(f'spconv.{part}')",
        "importlib.import_module('sp' 'conv'), is_available('spconv')",
        "importlib.util.find_spec('spconv.nothing')",
        "importlib.util.find_spec('mmcv')",
        "[importlib.util.find_spec(name) for name in ('numpy', 'spconv')]",
        "_is_package_available('Transformer-Engine')",
        "exec('import spconv')",
        "type(layer).__module__.startswith('spconv.')",
    ],
)
def test_a_string_that_cannot_follow_stays_and_is_listed(project, command, line):
    source = f"import importlib, pkg_resources\n{line}"
    root = project({"a.py": source})
    assert "\na.py:2: " in command("migrate", ".", "--write")[1]
    assert (root / "a.py").read_text() == source


def test_a_string_that_asks_for_nothing_is_not_listed(project, command):
    lines = ["import mock", "print('spconv', kind == 'spconv')", "mock.patch('mmcv.imread')"]
    project({"a.py": "\n".join([*lines, "ImportWarning('from spconv import x')"])})
    assert command("migrate", ".")[1] == "Nothing to rewrite.\n"


UNSERVED = "from spconv.pytorch.ops import nothing"


@pytest.mark.parametrize(
    ("files", "why"),
    [
        (["import spconv.pytorch as s\ns.Nothing()"], "spconv.pytorch.Nothing, which this file"),
        (["import spconv.pytorch\nimport spconv.nothing"], "does not offer spconv.nothing"),
        (["import mmcv.ops\nmmcv.__path__"], "looks at the module mmcv itself"),
        (["from mmcv.ops import *\ndef f(x): nms(x), nothing(len(x))"], "mmcv.ops.nothing, which"),
        (["try: import mmcv\nexcept ImportError: pass\nmmcv.ops, mmcv.imread"], "rest of mmcv"),
        (["import transformer_engine", "import transformer_engine\ndef ("], "at 1.py cannot"),
        (["import mmcv\nvars(mmcv)"], "looks at the module mmcv itself"),
        (
            [f"from importlib.util import find_spec\nif find_spec('spconv'):\n  {UNSERVED}"],
            '0.py:2: "spconv" stays',
        ),
        (
            ["import spconv, cumm", "import sys\nsys.modules['spconv'] = None"],
            "1.py:2 changes spconv in sys.modules",
        ),
        (
            ["import spconv", "import mock, sys\nmock.patch.dict(sys.modules, spconv=None)"],
            "1.py:2 changes spconv in sys.modules",
        ),
        (["import mmcv.ops, sys\nsys.modules['mmcv']"], "0.py:2 looks for mmcv in sys.modules"),
        (
            ["import spconv.pytorch as s\ns.SubMConv3d.forward = f", UNSERVED],
            "0.py:2 changes spconv.pytorch.SubMConv3d.forward, and the import at 1.py:1 cannot",
        ),
        (
            ["import spconv.pytorch as spconv", "from utils import spconv\nspconv.Nothing()"],
            "1.py:2 uses spconv.pytorch.Nothing",
        ),
        (
            [f"from transformer_engine.pytorch import {name}" for name in ("autocast", "Nothing")],
            "would not share the state of FP8's autocast",
        ),
    ],
)
def test_imports_that_would_part_from_the_rest_stay(project, command, files, why):
    root = project({f"{number}.py": text for number, text in enumerate(files)})
    assert why in command("migrate", ".", "--write")[1]
    assert [path.read_text() for path in sorted(root.iterdir())] == files
    assert '"migrate": true' not in command("scan", ".", "--json")[1]


def test_a_guarded_import_of_an_old_name_keeps_no_other_from_moving(project, command):
    source = "import {}spconv as s\ns.constants.X = 1\ntry: import spconv.old\nexcept: pass"
    root = project({"a.py": source.format(""), "b.py": "from mmcv.ops import *\nprint(nms)"})
    command("migrate", ".", "--write")
    assert (root / "a.py").read_text() == source.format("compat.")
    assert (root / "b.py").read_text().startswith("from compat.mmcv.ops import *")


def test_a_fork_is_kept_unless_its_library_is_named(project, command):
    fork = "from spconv.pytorch import SubMConv3d\nimport cumm"
    own = "import {0}spconv as s, {0}cumm as c\nfrom compat.mmcv.ops import nms"
    root = project({"spconv/__init__.py": fork, "a.py": own.format("").replace("compat.", "")})
    assert "spconv: the project's own spconv is kept" in command("migrate", ".", "--write")[1]
    assert (root / "a.py").read_text() == own.format("")
    assert "is kept" not in command("migrate", ".", "--write", "--only", "spconv")[1]
    assert (root / "a.py").read_text() == own.format("compat.")
    assert (root / "spconv/__init__.py").read_text() == fork
