"""Selects tests by backend, and holds what all of them share."""

from importlib.util import find_spec

import pytest
import torch

import compat
from compat.backends import Backend
from compat.dispatch import backends
from compat.dispatch._op import _find_candidates
from compat.dispatch._policy import self_checking

if find_spec("hypothesis"):  # `make gpu` runs without it.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        help="run only this backend's tests, and fail if it is missing; "
        "'none' runs the tests that take no backend",
    )
    parser.addoption(
        "--require-oracles",
        action="store_true",
        help="fail, and do not skip, where the library that a test compares with is missing",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "oracle(module='spconv'): compares with that real library")
    config.addinivalue_line("markers", "only_backend(name): needs that backend, and runs on it")
    config.addinivalue_line("markers", "torchscript: needs torch.jit, which torch 2.16 has dropped")
    name = config.getoption("--backend")
    if name not in (None, "none"):
        reason = backends()[name].reason if name in backends() else "there is no such backend"
        if reason:
            raise pytest.UsageError(f"backend {name!r} is missing: {reason}")


def pytest_generate_tests(metafunc):
    given = [marker.args[0] for marker in metafunc.definition.iter_markers("parametrize")]
    if "backend" in metafunc.fixturenames and not any("backend" in names for names in given):
        only = metafunc.definition.get_closest_marker("only_backend")
        here = [name for name, backend in backends().items() if backend.serves("cpu")]
        names, chosen = only.args if only else here, metafunc.config.getoption("--backend")
        if chosen is not None:  # The other backends' tests would be made only to be deselected.
            names = [chosen] if chosen in names else names[:1]
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    chosen = config.getoption("--backend")
    if chosen is not None:
        config.hook.pytest_deselected(items=[item for item in items if _backend_of(item) != chosen])
        items[:] = [item for item in items if _backend_of(item) == chosen]


def _backend_of(item):
    return item.callspec.params.get("backend", "none") if hasattr(item, "callspec") else "none"


def pytest_runtest_setup(item):
    if item.get_closest_marker("torchscript") and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    for marker in item.iter_markers("oracle"):
        module = marker.args[0] if marker.args else "spconv"
        if find_spec(module) is None:
            stop = pytest.fail if item.config.getoption("--require-oracles") else pytest.skip
            stop(f"{module} is not installed")


@pytest.fixture
def backend(request):
    """Each backend's name in turn, with that backend forced."""
    if reason := backends()[request.param].reason:
        pytest.skip(reason)
    with compat.use_backend(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    """spconv's CPU build is right only on one thread, and tiny ops crawl on more under load."""
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _attention_rounds_once(monkeypatch):
    """Some CPUs would multiply in bfloat16. That path has a test of its own, on every CPU."""
    monkeypatch.setattr("compat.backends.cpu.attention.dot_product._NATIVE_DTYPES", ())


@pytest.fixture
def unchecked():
    """Turns the self-check off, whose own calls and waits would spoil a count or hide a fault."""
    with self_checking.override(False):
        yield


@pytest.fixture
def add_backend():
    """Adds a backend that is preferred to ours, for one test."""
    before = dict(backends())

    def add(name, devices=("cpu",), **options):
        added = Backend(name, devices=devices, **options)
        ranked = sorted([added, *backends().values()], key=lambda backend: -backend.priority)
        replace({backend.name: backend for backend in ranked})
        return added

    def replace(by_name):
        backends().clear()
        backends().update(by_name)
        _find_candidates.cache_clear()

    yield add
    replace(before)
