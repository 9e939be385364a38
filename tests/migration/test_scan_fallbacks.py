"""Whether `scan` calls a CUDA-only package a blocker, held against what Python really does."""

import json
import runpy
import sys
from contextlib import suppress
from textwrap import dedent

import pytest

# No test machine has `deep_ep`, so each program also runs, and must fail exactly if it is blocked.
FLAG = """
try:
    import deep_ep
    HAVE = True
except ImportError:
    HAVE = False
"""
NONE = """
try:
    from deep_ep import send
except ImportError:
    send = None
"""
BLOCKED = {
    "no other path": FLAG + "def f(): return deep_ep.send()\nf()",
    "an assert": FLAG + "assert HAVE\ndeep_ep.send()",
    "an assert alone": FLAG + "def f(): assert HAVE, 'install it'\nf()",
    "a raise first": FLAG + "if not HAVE: raise RuntimeError\ndeep_ep.send()",
    "a raise else": FLAG + "if HAVE: deep_ep.send()\nelse: raise RuntimeError",
    "an exit": FLAG + "import sys\nif not HAVE: sys.exit(1)",
    "a warning": FLAG + "if not HAVE: print('slow')\ndeep_ep.send()",
    "the wrong branch": FLAG + "if HAVE: pass\nelse: deep_ep.send()",
    "an option": NONE + "def f(mode='fast'):\n if mode == 'fast': send()\n else: pass\nf()",
    "an option that raises": FLAG + "def f(fast):\n if fast and not HAVE: raise OSError\n"
    " if fast: deep_ep.send()\nf(1)",
    "or": FLAG + "def f(forced):\n if HAVE or forced: deep_ep.send()\nf(1)",
    "an alias": NONE + "other = send\nother()",
    "an attribute": NONE + "class A:\n def __init__(self): self.f = send\n"
    " def g(self): self.f()\nA().g()",
    "a base class": NONE + "class A(send): pass",
    "a decorator": NONE + "@send\ndef f(): pass",
    "an argument": NONE + "list(map(send, [1]))",
    "a lambda": NONE + "(lambda x: send(x))(1)",
    "one unguarded caller": FLAG + "def f(): deep_ep.send()\nif HAVE: f()\nf()",
    "a stub that raises": "try: from deep_ep import send\nexcept ImportError:\n"
    " def send(): raise OSError\nsend()",
    "a lost function": "try:\n import deep_ep\n def f(): pass\nexcept ImportError: pass\nf()",
    "another exception": "try: import deep_ep\nexcept KeyError: pass",
    "a second package": "try: import deep_gemm\nexcept ImportError: import deep_ep",
    "a star": "try: from deep_ep import *\nexcept ImportError: pass\ndef f(): print(send())\nf()",
    "an assert that is not caught": FLAG + "try: assert HAVE\nexcept ImportError: pass",
    "a patch": FLAG + "deep_ep.send = print",
    "a version": FLAG + "if deep_ep.__version__ > '1': pass",
    "a global": "def load():\n global ep\n try: import deep_ep as ep\n except ImportError: pass\n"
    "def f(): ep.send()\nload()\nf()",
    "a plain constant": "FAST = False\ndef f():\n if FAST: import deep_ep\nFAST = True\nf()",
    "a probe that is asserted": "from importlib.util import find_spec\nassert find_spec('deep_ep')",
    "by name": "import importlib\ntry: ep = importlib.import_module('deep_ep')\n"
    "except ImportError: ep = None\nep.send()",
}
RUNS = {
    "no use": FLAG,
    "if": FLAG + "if HAVE: deep_ep.send()",
    "and": FLAG + "def f(fast):\n if fast and HAVE: deep_ep.send()\n else: pass\nf(1)",
    "an early return": FLAG + "def f():\n if not HAVE: return 0\n return deep_ep.send()\nf()",
    "continue": FLAG + "for x in [1]:\n if not HAVE: continue\n deep_ep.send()",
    "is not None": NONE + "if send is not None: send()",
    "an expression": NONE + "x = send() if send else 0\ny = send and send()",
    "a real substitute": "try: from deep_ep import send\nexcept ImportError:\n"
    " def send(): pass\nsend()",
    "a later substitute": NONE + "if send is None: send = print\nsend()",
    "a flag first": "HAVE = False\ntry:\n import deep_ep\n HAVE = True\nexcept Exception: pass\n"
    "if HAVE: deep_ep.send()",
    "else": "try: import deep_ep\nexcept ImportError: pass\nelse: deep_ep.send()",
    "suppress": "from contextlib import suppress\nwith suppress(ImportError):\n import deep_ep\n"
    " deep_ep.send()",
    "a caught call": NONE + "try: send()\nexcept Exception: pass",
    "a guarded helper": FLAG + "def f(): deep_ep.send()\ndef g(): f()\nif HAVE: g()",
    "a guarded method": FLAG + "class A:\n def fast(self): deep_ep.send()\n"
    " def forward(self): return self.fast() if HAVE else 0\nA().forward()",
    "a guarded class": FLAG
    + "class A:\n def forward(self): deep_ep.send()\nB = A if HAVE else int",
    "a stored flag": FLAG + "class A:\n def __init__(self, on): self.on = on and HAVE\n"
    " def g(self):\n  if self.on: deep_ep.send()\nA(1).g()",
    "an option turned off": FLAG + "def f(fast):\n if fast and not HAVE: fast = False\n"
    " if fast: deep_ep.send()\nf(1)",
    "a mode turned off": FLAG + "def f(mode):\n if mode == 'fast' and not HAVE: mode = 'slow'\n"
    " if mode == 'fast': deep_ep.send()\nf('fast')",
    "a default": FLAG + "def f(fast=HAVE):\n if fast: deep_ep.send()\nf()",
    "a function that asks": "def ready():\n try:\n  import deep_ep\n  return True\n"
    " except ImportError:\n  return False\nif ready(): import deep_ep",
    "a probe": "import importlib.util as u\nOK = u.find_spec('deep_ep') is not None\n"
    "if OK: import deep_ep",
    "metadata": "from importlib import metadata\ntry:\n metadata.version('deep-ep')\n OK = True\n"
    "except metadata.PackageNotFoundError: OK = False\nif OK: import deep_ep",
    "types": "from typing import TYPE_CHECKING\nif TYPE_CHECKING: from deep_ep import B\n"
    "def f(x: 'B'): pass",
    "a parameter of that name": NONE + "def f(send): send()\nf(print)",
    "an idle star": "try: from deep_ep import *\nexcept ImportError: pass\n"
    "def f(**k): print(k, __name__)\nf()",
    "a raise that is caught": FLAG + "try:\n if not HAVE: raise KeyError\nexcept KeyError: pass\n"
    "else: deep_ep.send()",
    "a limit of the fallback": FLAG + "def f(x):\n if HAVE: return deep_ep.send()\n"
    " if x: raise ValueError\nf(0)",
}
IN_TWO_FILES = [
    (FLAG, "from helper import HAVE, deep_ep\ndeep_ep.send()", True),
    (FLAG, "import helper\nassert helper.HAVE", True),
    (NONE, "from helper import *\nsend()", True),
    (NONE, "import helper as h\nh.send()", True),
    (FLAG + "def f(): deep_ep.send()\nif HAVE: f()", "from helper import f as g\ng()", True),
    (
        "import deep_ep\ndef f(): pass",
        "try: from helper import f\nexcept ImportError: pass\nf()",
        True,
    ),
    (FLAG, "from helper import HAVE\nif HAVE: import deep_ep", False),
    (NONE, "import helper\nif helper.send: helper.send()", False),
    (FLAG + "def f(): deep_ep.send()", "from helper import HAVE, f\nif HAVE: f()", False),
    (
        "import deep_ep\ndef f(): deep_ep.send()",
        "try: from helper import f\nexcept ImportError: f = print\nf()",
        False,
    ),
]


@pytest.fixture
def verdicts(project, command, monkeypatch):
    """Returns whether the scan finds a blocker, and whether `main.py` really fails."""

    def compare(files):
        monkeypatch.syspath_prepend(project(files))
        monkeypatch.setitem(sys.modules, "helper", None)
        del sys.modules["helper"]
        blocked, fails = command("scan", ".", "--check")[0], True
        with suppress(Exception, SystemExit):
            runpy.run_path("main.py")
            fails = False
        return bool(blocked), fails

    return compare


@pytest.mark.parametrize("case", [*BLOCKED, *RUNS])
def test_a_program_is_blocked_exactly_if_it_fails(verdicts, case):
    assert verdicts({"main.py": (BLOCKED | RUNS)[case]}) == (case in BLOCKED,) * 2


@pytest.mark.parametrize(("helper", "main", "fails"), IN_TWO_FILES)
def test_across_files(verdicts, helper, main, fails):
    assert verdicts({"helper.py": helper, "main.py": main}) == (fails, fails)


@pytest.fixture
def causes(project, command):
    def scan(source):
        project({"main.py": source})
        return {
            each["name"]: each for each in json.loads(command("scan", ".", "--json")[1])["causes"]
        }

    return scan


def test_of_two_packages_only_the_last_resort_blocks_and_its_functions_are_counted(causes):
    found = causes(
        FLAG
        + FLAG.replace("deep_ep", "deep_gemm").replace("HAVE", "NEWER")
        + dedent("""
        def attend(x):
            if NEWER:
                return deep_gemm.multiply(x)
            assert HAVE
            return deep_ep.send(deep_ep.pack(x), deep_ep.pack(x))
    """)
    )
    assert [(name, each["blockers"], each["functions"]) for name, each in found.items()] == [
        ("deep_ep", 1, {"pack": 2, "send": 1}),
        ("deep_gemm", 0, {"multiply": 1}),
    ]


@pytest.mark.parametrize(
    ("use", "blocks"),
    [
        ("", False),
        ("isinstance(x, (int, FusedMLAQUpProjRopeQuant))", False),
        ("FusedMLAQUpProjRopeQuant(1)", True),
        ("class Mine(FusedMLAQUpProjRopeQuant): pass", True),
        ("if FusedMLAQUpProjRopeQuant is not None: FusedMLAQUpProjRopeQuant(1)", True),
    ],
)
def test_a_placeholder_imports_and_so_turns_no_fallback_on(causes, use, blocks):
    source = NONE.replace("deep_ep", "transformer_engine.pytorch").replace(
        "send", "FusedMLAQUpProjRopeQuant"
    )
    assert bool(causes(source + use)["transformer_engine"]["blockers"]) == blocks


@pytest.mark.parametrize(
    ("source", "blocks"),
    [
        ("try: import spconv\nexcept ImportError: import deep_ep", False),
        ("try: import anything\nexcept ImportError: import deep_ep", True),
        ("import spconv\nif hasattr(spconv, 'made_up'): spconv.made_up()", False),
        ("import spconv\ngetattr(spconv, 'made_up')", True),
        ("try: from spconv import made_up\nexcept ModuleNotFoundError: pass", True),
        ("if not is_te_min_version('1.0'): import deep_ep", False),
        ("if not is_te_min_version('99.0'): import deep_ep", True),
        ("if is_deep_ep_available(): import deep_ep", False),
        ("if torch.cuda.is_available(): import deep_ep", True),
    ],
)
def test_what_compat_serves_is_there(causes, source, blocks):
    assert any(each["blockers"] for each in causes(source).values()) == blocks


@pytest.mark.parametrize(("launch", "blockers"), [("add[1](x)", 1), ("if HAVE: add[1](x)", 0)])
def test_a_kernel_under_a_mocked_compiler_blocks_only_where_it_is_launched(
    causes, launch, blockers
):
    source = FLAG.replace("deep_ep", "triton") + "if not HAVE: triton = MagicMock()\n"
    cause = causes(f"{source}@triton.jit\ndef add(x): pass\n{launch}")["triton"]
    assert (cause["blockers"], cause["kernels"], cause["stops_the_start"]) == (
        blockers,
        ["add"],
        False,
    )


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "if TYPE_CHECKING: import lazy", "lazy.py": "import deep_ep"},
        {"a.py": FLAG + "class Fast:\n def forward(self): deep_ep.send()\ndef f(x: Fast): pass"},
        {"p/__init__.py": FLAG + "__all__ = ['f']\ndef f(): deep_ep.send()\nif HAVE: f()"},
        {"a.py": "try: import deep_ep\nexcept Exception: traceback.print_exc()"},
    ],
    ids=["only for types", "only in an annotation", "exported", "a crash that is only printed"],
)
def test_what_only_looks_like_a_guard_is_none(project, command, files):
    project(files)
    assert command("scan", ".", "--check")[0] == 1
