"""Selection, forcing, strict mode, tracing and profiling, on a toy op with two kernels."""

import threading
import warnings

import pytest
import torch

import compat
from compat.backends import Library
from compat.dispatch import Form, Op, _op, backends


def odd_length(x):
    if x.shape[0] % 2:
        yield "the length is odd"


@pytest.fixture
def double(add_backend, monkeypatch):
    """The op. Its `fast` kernel adds 0.5, so a result shows which kernel ran."""
    monkeypatch.setattr(_op, "_ops", dict(_op._ops))
    monkeypatch.setattr(_op, "_warned", set())
    monkeypatch.setattr(backends()["reference"], "kernels", dict(backends()["reference"].kernels))
    backends()["reference"].kernel("double")(lambda x: x * 2)
    add_backend("fast").kernel("double", declines=odd_length)(lambda x: x * 2 + 0.5)
    add_backend("missing", probe=lambda: "no driver [bold]", priority=900).kernel("double")(abs)
    add_backend("elsewhere", devices=["npu"], priority=800).kernel("double")(abs)
    add_backend("idle")
    torch.compiler.reset()
    return Op("double", Form("x[...]")).dispatch


EVEN, ODD = torch.ones(2), torch.ones(1)


def test_the_first_kernel_without_a_reason_runs_and_the_trace_says_why(double):
    with compat.trace() as trace:
        assert [double(x)[0].item() for x in (EVEN, ODD, ODD)] == [2.5, 2, 2]
    double(EVEN)
    assert [(call.op, call.backend) for call in trace.calls] == [
        ("double", "fast"),
        *[("double", "reference")] * 2,
    ]
    assert trace.calls[1].declined == {"missing": "no driver [bold]", "fast": "the length is odd"}
    assert [" ".join(line.split()) for line in str(trace).splitlines()] == [
        "op backend calls declined",
        "double fast 1 missing: no driver [bold]",
        "double reference 2 missing: no driver [bold]; fast: the length is odd",
    ]


def test_a_kernel_that_gives_way_runs_only_when_forced(double, add_backend):
    add_backend("slow", priority=600).kernel("double", gives_way=lambda x: ["it is slow"])(abs)
    with compat.trace() as trace:
        assert double(EVEN)[0] == 2.5
    assert trace.calls[0].declined["slow"] == "it is slow"
    with compat.use_backend("slow"):
        assert double(EVEN)[0] == 1


def test_a_kernel_that_stands_by_comes_again_before_plain_torch(double, add_backend):
    def declines(x):
        asked.append(len(x))
        return ["it is too long"] * (len(x) > len(ODD))

    asked, slow = [], add_backend("slow", priority=600)
    slow.kernel("double", gives_way=lambda x: ["it is slow"], stands_by=True, declines=declines)(
        abs
    )
    with compat.trace() as trace:
        for x in (EVEN, ODD, ODD.repeat(3)):
            double(x)
    assert [(call.backend, call.declined.get("slow")) for call in trace.calls] == [
        ("fast", "it is slow"),
        ("slow", None),
        ("reference", "it is too long"),
    ]
    assert asked == [len(ODD), 3 * len(ODD)]


def test_traces_nest(double):
    with compat.trace() as outer:
        with compat.trace() as inner:
            double(EVEN)
        double(EVEN)
    assert (len(outer.calls), len(inner.calls)) == (2, 1)


def test_a_forced_backend_runs_or_raises_with_its_reason(double):
    with compat.use_backend("reference"):
        assert double(EVEN)[0] == 2
    with compat.use_backend("fast"), pytest.raises(compat.BackendError, match="length is odd"):
        double(ODD)
    with compat.use_backend("elsewhere"), pytest.raises(compat.BackendError, match="cpu tensors"):
        double(EVEN)


def test_ops_that_the_forced_backend_lacks_are_selected_as_usual(double):
    with compat.use_backend("idle"):
        assert double(EVEN)[0] == 2.5


@pytest.fixture
def portable_double(double, monkeypatch):
    """The op, with a `portable` kernel for one element, which adds 0.25."""

    def longer(x):
        if x.shape[0] > 1:
            yield "it is too long"

    monkeypatch.setattr(backends()["portable"], "kernels", dict(backends()["portable"].kernels))
    backends()["portable"].kernel("double", declines=longer)(lambda x: x * 2 + 0.25)
    return double


def test_portable_is_a_fallback_that_comes_before_the_reference(portable_double):
    assert [portable_double(torch.ones(n))[0].item() for n in (1, 2, 3)] == [2.25, 2.5, 2]
    with compat.strict(), pytest.raises(compat.BackendError, match="back to the portable"):
        portable_double(ODD)
    with compat.use_backend("reference"):
        assert portable_double(ODD)[0] == 2


def test_forcing_portable_keeps_to_plain_torch(portable_double):
    with compat.use_backend("portable"), compat.strict():
        assert [portable_double(x)[0].item() for x in (ODD, EVEN)] == [2.25, 2]


def test_an_unknown_or_missing_backend_is_refused_at_once(double):
    with pytest.raises(ValueError, match=r"'fsat'.*fast"), compat.use_backend("fsat"):
        pass
    with pytest.raises(compat.BackendError, match="no driver"), compat.use_backend("missing"):
        pass


def test_an_exception_restores_the_settings(double):
    with pytest.raises(KeyError), compat.use_backend("reference"), compat.strict(), compat.trace():
        raise KeyError
    assert (double(EVEN)[0], double(ODD)[0]) == (2.5, 2)


def test_the_forced_backend_reaches_other_threads(double):
    results = []
    with compat.use_backend("reference"):
        thread = threading.Thread(target=lambda: results.append(double(EVEN)[0]))
        thread.start()
        thread.join()
    assert results == [2]


def test_blocks_may_close_out_of_order(double):
    first, second = compat.use_backend("fast"), compat.use_backend("reference")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert double(EVEN)[0] == 2
    second.__exit__(None, None, None)
    assert (double(EVEN)[0], double(ODD)[0]) == (2.5, 2)


def test_strict_mode_refuses_only_a_fall_back(double):
    with compat.strict():
        assert double(EVEN)[0] == 2.5
        with pytest.raises(compat.BackendError, match=r"double on cpu.*fast: the length is odd"):
            double(ODD)
        with compat.use_backend("reference"):
            assert double(ODD) == 2
        with compat.strict(False):
            assert double(ODD) == 2


def test_a_fall_back_warns_once_on_an_accelerator_and_never_on_a_cpu(double):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        double(ODD)
        with torch._subclasses.FakeTensorMode():
            on_gpu = torch.empty(1, device="cuda")
            double(on_gpu)
            double(on_gpu)
    (warning,) = [w for w in caught if w.category is compat.FallbackWarning]
    assert "double on cuda falls back to the reference" in str(warning.message)


def test_a_kernels_exception_is_not_hidden_by_a_fall_back(double, add_backend):
    add_backend("broken", priority=999).kernel("double")(lambda x: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        double(EVEN)


def test_a_probe_that_raises_becomes_the_reason(add_backend):
    backend = add_backend("broken", probe=lambda: __import__("no_such_driver"))
    assert backend.reason == "ModuleNotFoundError: No module named 'no_such_driver'"


def test_a_missing_backend_names_only_the_library_that_the_op_needs(double, add_backend):
    ours, other, untried = Library("no_ours"), Library("no_other"), Library("no_untried")
    both = add_backend("both", probe=lambda: f"{other.reason}; {ours.reason}", priority=999)
    both.kernel("double", needs=ours)(abs)
    add_backend("off", probe=lambda: "no chip", priority=998).kernel("double", needs=untried)(abs)
    with compat.trace() as trace:
        double(EVEN)
    assert trace.calls[0].declined["both"] == "no_ours is not installed"
    assert trace.calls[0].declined["off"] == "no chip"


def test_kernels_run_with_autocast_off(double, add_backend):
    add_backend("product", priority=999).kernel("double")(lambda x: x @ x)
    with torch.autocast("cpu"):
        assert double(torch.ones(2, 2)).dtype == torch.float32
        assert torch.is_autocast_enabled("cpu")


def test_the_profiler_shows_the_op_and_backend(double):
    with torch.profiler.profile() as profile:
        double(EVEN)
        double(ODD)
    names = {event.name for event in profile.events()}
    assert {"compat::double[fast]", "compat::double[reference]"} <= names


def test_compiled_code_follows_the_backend_and_is_traced_on_every_call(double):
    compiled = torch.compile(lambda x: double(x) + 1, fullgraph=True, backend="aot_eager")
    assert compiled(EVEN)[0] == 3.5
    with compat.use_backend("reference"):
        assert compiled(EVEN)[0] == 3
    for _ in range(2):
        with compat.trace() as trace:
            compiled(ODD)
            compiled(ODD)
        assert [call.declined["fast"] for call in trace.calls] == ["the length is odd"] * 2


@pytest.mark.parametrize(("npu", "cuda", "best"), [(1, 1, "npu"), (0, 1, "cuda"), (0, 0, "cpu")])
def test_device_prefers_npu_then_cuda(monkeypatch, npu, cuda, best):
    monkeypatch.setattr(backends()["ascend"], "reason", None if npu else "no NPU")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda > 0)
    monkeypatch.setattr(torch, "device", str)
    assert compat.device() == best
