"""A backend loads a real library on one thread, while another imports the same name."""

import builtins
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from types import SimpleNamespace

import pytest

from compat._base import aliases
from compat.backends import Library

PATIENCE = 20
FILES = {
    # It reaches itself in every way that real libraries do, and then stops until it is told.
    "slow/__init__.py": """
        import importlib, sys, threading, signals
        import slow.part
        from slow.part import whose
        found = [slow.part.whose, whose, importlib.import_module("slow.part").whose]
        found.append(sys.modules["slow"].whose)
        def on_its_own_thread():
            import slow.part
            found.append(slow.part.whose)
        signals.loading.set()
        assert signals.go_on.wait(20)
        from slow import late
        found.append(late.whose)
    """,
    "slow/part.py": "whose = 'real'",
    "slow/late.py": "whose = 'real'",
    "slow/threaded.py": """
        import threading, slow
        thread = threading.Thread(target=slow.on_its_own_thread)
        thread.start()
        thread.join()
    """,
    "facade/__init__.py": """
        import signals
        whose = 'ours'
        signals.facade_loading.set()
        assert signals.facade_may_end.wait(20)
    """,
    "facade/part.py": "whose = 'ours'",
    "facade/late.py": "whose = 'ours'",
    # Only the submodule `half.part` is replaced, as in mmcv.
    "half/__init__.py": "",
    "half/part.py": "whose = 'real'",
    "half/pause.py": "import signals; signals.loading.set(); assert signals.go_on.wait(20)",
    "half/user.py": "from .part import whose",
}


@pytest.fixture
def signals(project, monkeypatch):
    """Replaces `slow` and `half.part` for one test, and gives the events that pace them."""
    monkeypatch.syspath_prepend(project(FILES))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(aliases, "_replacements", {})
    names = "loading", "go_on", "facade_loading", "facade_may_end"
    events = sys.modules["signals"] = SimpleNamespace(**{n: threading.Event() for n in names})
    events.facade_may_end.set()
    aliases.replace("slow", "facade")
    aliases.replace("half.part", "facade.part")
    yield events
    for name in list(sys.modules):
        if name.partition(".")[0] in ("slow", "facade", "half", "signals"):
            del sys.modules[name]


def whose(code):
    exec(code, names := {"import_module": import_module})
    return names["whose"]


def while_loading(library, signals, action):
    with ThreadPoolExecutor(1) as pool:
        loaded = pool.submit(library.load)
        try:
            assert signals.loading.wait(PATIENCE)
            result = action()
        finally:
            signals.go_on.set()
        assert loaded.result(), library.reason
    return result


@pytest.mark.parametrize("already_imported", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "import slow; whose = slow.whose",
        "import slow.part; whose = slow.part.whose",
        "import slow.late as late; whose = late.whose",
        "from slow import whose",
        "from slow import late; whose = late.whose",
        "from slow.part import *",
        "whose = import_module('slow').whose",
        "whose = import_module('.part', 'slow').whose",
        "whose = __import__('slow.late').late.whose",
    ],
)
def test_another_thread_gets_ours_and_the_library_gets_itself(signals, code, already_imported):
    if already_imported:
        assert whose(code) == "ours"
    library, plain_import = Library("slow", "threaded"), builtins.__import__
    assert while_loading(library, signals, lambda: whose(code)) == "ours"
    assert library[""].found == ["real"] * 6
    assert whose(code) == "ours"
    assert import_module("slow.part") is import_module("facade.part")
    assert builtins.__import__ is plain_import


@pytest.mark.parametrize("already_imported", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "import half.part; whose = half.part.whose",
        "from half import part; whose = part.whose",
        "from half.part import whose",
        "from half.user import whose",
    ],
)
def test_a_replaced_part_of_a_real_package_stays_ours(signals, code, already_imported):
    if already_imported:
        import_module("half.part")
    library = Library("half", "part", "pause")
    assert while_loading(library, signals, lambda: whose(code)) == "ours"
    assert (library["part"].whose, library[""].part.whose, whose(code)) == ("real", "ours", "ours")


def test_a_submodule_that_only_the_real_library_has_stays_hidden(signals):
    def look():
        with pytest.raises(ModuleNotFoundError):
            import_module("slow.threaded")

    while_loading(Library("slow"), signals, look)
    assert find_spec("slow.threaded") is None


def test_an_import_that_is_under_way_ends_before_the_real_one_begins(signals):
    signals.facade_may_end.clear()
    signals.go_on.set()
    library = Library("slow")
    with ThreadPoolExecutor(2) as pool:
        imported = pool.submit(whose, "import slow.part; whose = slow.part.whose")
        assert signals.facade_loading.wait(PATIENCE)
        loaded = pool.submit(library.load)
        began_early = signals.loading.wait(0.3)
        signals.facade_may_end.set()
    assert (began_early, imported.result(), loaded.result()) == (False, "ours", True)
    assert library[""].whose == "real"


def test_threads_that_never_stop_importing_get_only_ours(signals):
    signals.go_on.set()
    stop, seen = threading.Event(), set()

    def keep_importing(code):
        while not stop.is_set():
            seen.add(whose(code))

    codes = "import slow.part; whose = slow.part.whose", "whose = import_module('slow.late').whose"
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(keep_importing, code) for code in codes]
        try:
            real = {Library("slow")[""].whose for _ in range(40)}
        finally:
            stop.set()
            sys.setswitchinterval(interval)
    assert ([worker.exception() for worker in workers], seen, real) == (
        [None, None],
        {"ours"},
        {"real"},
    )


def test_a_library_that_fails_to_load_leaves_ours_in_place(signals, project):
    project({"slow/__init__.py": "import slow.part; raise OSError('no driver')"})
    ours = import_module("slow.part")
    assert "no driver" in Library("slow").reason
    assert import_module("slow.part") is ours


@pytest.mark.parametrize(
    "code", ["import slow; whose = slow.whose", "whose = import_module('slow.late').whose"]
)
def test_a_thread_gets_ours_while_another_is_still_importing_it(signals, code, request):
    # Python itself takes any module out of sys.modules for a moment once it has loaded. Threads
    # that switch only where they block never meet that moment.
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(PATIENCE)
    signals.facade_may_end.clear()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(whose, "from slow import whose")
        assert signals.facade_loading.wait(PATIENCE)
        second = pool.submit(whose, code)
        wait([second], timeout=0.1)
        signals.facade_may_end.set()
        assert (first.result(), second.result()) == ("ours", "ours")


def test_an_import_during_a_garbage_collection_does_not_break_ours(signals):
    """A collection runs Python code in mid-allocation, which lets any other thread import too."""
    numbers, threshold = count(), gc.get_threshold()

    def import_another(phase, info):
        sys.modules[f"signals.other{next(numbers)}"] = signals

    gc.callbacks.append(import_another)
    # Tuples come from a free list until it runs out, and only then can they start a collection.
    sys.modules.update({f"signals.earlier{number}": signals for number in range(3000)})
    gc.set_threshold(50)
    try:
        assert whose("import slow.part; whose = slow.part.whose") == "ours"
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(import_another)
