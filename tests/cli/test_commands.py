import contextlib
import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread

from compat._bench import measure
from compat._bench import workloads as _workloads
from compat.backends import Backend
from compat.cli import main
from compat.dispatch import backends
from compat.dispatch._op import _find_candidates


@pytest.fixture
def add_backend(monkeypatch):
    return lambda backend: monkeypatch.setitem(backends(), backend.name, backend)


@pytest.fixture
def add_workload(tmp_path, monkeypatch):
    monkeypatch.setattr(_workloads, "__path__", [*_workloads.__path__, str(tmp_path)])
    return lambda name, source: (tmp_path / f"{name}.py").write_text(source)


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "compat", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("info", "demo", "bench"))
    assert "compat.cli" in result.stderr
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("variable", ["COMPAT_BACKEND", "COMPAT_STRICT"])
def test_a_bad_environment_variable_gets_one_line(monkeypatch, variable):
    monkeypatch.setenv(variable, "maybe")
    command = [sys.executable, "-m", "compat", "bench"]
    result = subprocess.run(command, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert variable in line


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["bench", "nothing"],
        ["bench", "gpu.nothing"],
        ["bench", "--match", "("],
        ["bench", "--repeats", "0"],
        ["demo", "a.bin", "--columns", "2"],
    ],
)
def test_bad_arguments_are_usage_errors(cli, arguments):
    with pytest.raises(SystemExit, match="2"):
        cli(*arguments)


def test_info_gives_reasons_as_text(cli, add_backend):
    reason = "install [red]it[/] :smile:"
    add_backend(Backend("absent", devices=["npu"], probe=lambda: reason))
    assert reason in cli("info").out
    report = json.loads(cli("info", "--json").out)
    assert report["format_version"] == 1
    assert report["backends"]["absent"] == {"available": False, "reason": reason}
    assert report["backends"]["reference"] == {"available": True, "reason": None}
    assert report["ops"]["sparse_conv"][-4:] == ["cpu", "portable", "onnx", "reference"]


@pytest.mark.parametrize("workload", ["sparse", "attention", "scheduler", "transformer"])
def test_demo_reports_a_real_error_for_each_backend(
    cli, small_scan, backend, workload, monkeypatch
):
    monkeypatch.setattr("compat._bench.workloads.attention.LEVELS", [(18, 14), (8, 6)])
    status, out, _ = cli("demo", small_scan, "--only", workload)
    if backend == "portable" and workload in ("scheduler", "transformer"):
        assert "Backend portable did not run: it has none of this model's ops" in out
        return
    (error,) = re.findall(rf"^ +{backend} +cpu +[\d.,]+ [mu]s +(\S+)", out, re.MULTILINE)
    assert status == 0
    assert 0 < float(error) < 1e-4
    assert "simulated" not in out


def test_demo_says_so_of_a_named_workload_that_only_bench_has(cli, small_scan):
    status, out, _ = cli("demo", small_scan, "--only", "dispatch")
    assert status == 0
    assert "Skipped dispatch: it has no demo. Try `compat bench dispatch`." in out


def test_the_help_of_demo_names_the_workloads_that_have_one(capsys):
    with pytest.raises(SystemExit):
        main(["demo", "--help"])
    listed = " ".join(capsys.readouterr().out.split()).partition("this one of ")[2].split(";")[0]
    files = Path(_workloads.__file__).parent.rglob("*.py")
    assert set(listed.split(", ")) == {f.stem for f in files if "\ndef demo(" in f.read_text()}


def test_demo_says_that_it_simulates_and_why_backends_are_missing(cli, add_backend, tmp_path):
    add_backend(Backend("absent", devices=["npu"], probe=lambda: "no [driver]"))
    add_backend(Backend("idle", devices=["cpu"]))
    add_backend(Backend("remote", devices=["xla"]))
    status, out, _ = cli("demo", "--only", "sparse", "--plot", tmp_path / "a plot.png")
    assert status == 0
    assert "simulated street scan" in out
    assert "Backend absent is missing: no [driver]" in out
    assert "Backend idle did not run: it has none of this model's ops" in out
    assert "Backend remote did not run: it needs a device of type xla" in out
    assert len(np.unique(imread(tmp_path / "a plot.png").reshape(-1, 4), axis=0)) > 200


@pytest.mark.parametrize("name", ["no such folder/plot.png", "plot.txt", "folder.png"])
def test_an_unwritable_plot_fails_before_the_work(cli, tmp_path, name):
    (tmp_path / "folder.png").mkdir()
    status, out, err = cli("demo", "--plot", tmp_path / name)
    (line,) = err.splitlines()
    assert (status, out) == (1, "")
    assert name in line


def test_a_failed_demo_leaves_the_plot_path_alone(cli, tmp_path):
    (tmp_path / "old.png").write_text("kept")
    for name in ("old.png", "new.png"):
        assert cli("demo", tmp_path / "missing.bin", "--plot", tmp_path / name).status == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.png": "kept"}


def test_a_single_point_works(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "spconv.pytorch", None)
    path = tmp_path / "one.npy"
    np.save(path, [[0.01, -39.99, -2.99]])
    assert cli("demo", path, "--only", "sparse", "--plot", tmp_path / "one.svg").status == 0
    out = cli("bench", "sparse", "--scan", path, "--repeats", 1).out
    assert "cannot train on a single voxel" in out
    assert "No comparison with spconv" in out
    assert "plain torch" in out


def test_bench_reports_ratios_from_one_run(cli, small_scan):
    threads = torch.get_num_threads()
    options = "--json", "--scan", small_scan, "--repeats", 2, "--threads", 1
    report = json.loads(cli("bench", "sparse", "dispatch", *options).out)
    assert report["format_version"] == 1
    assert torch.get_num_threads() == threads
    assert len(report["workloads"]["dispatch"]["overheads"]) == 1
    contests = report["workloads"]["sparse"]["contests"]
    assert ["autocast" in contest["title"] for contest in contests] == [False, True, False] * 2
    for contest in contests[::3] + contests[2::3]:
        ours, *_, plain = contest["contestants"]
        assert (ours["name"], plain["name"], contest["threads"]) == ("compat", "plain torch", 1)
        assert plain["seconds"] == pytest.approx(sum(plain["all_seconds"]) / 2)
        assert plain["time_over_compat"] == pytest.approx(plain["seconds"] / ours["seconds"])
        assert ours["gflop_per_second"] == pytest.approx(contest["flop"] / ours["seconds"] / 1e9)


@pytest.mark.oracle("mmcv")
def test_bench_sets_attention_beside_mmcv(cli, monkeypatch):
    monkeypatch.setattr("compat._bench.workloads.attention.LEVELS", [(9, 7), (4, 3)])
    report = json.loads(cli("bench", "attention", "--json", "--repeats", 1).out)
    contests = report["workloads"]["attention"]["contests"]
    assert [[c["name"] for c in contest["contestants"]] for contest in contests] == [
        ["compat", "mmcv"]
    ] * 4


@pytest.mark.oracle("diffusers")
def test_bench_sets_the_scheduler_beside_eager_torch(cli, monkeypatch):
    monkeypatch.setattr("compat._bench.workloads.scheduler.SHAPE", (2, 5, 3))
    report = json.loads(cli("bench", "scheduler", "--json", "--repeats", 1).out)
    contests = report["workloads"]["scheduler"]["contests"]
    assert [contest["contestants"][1]["name"] for contest in contests] == ["eager torch"] * 2


def test_bench_sets_the_transformer_ops_beside_eager_torch(cli, monkeypatch):
    for name, value in {
        "TOKENS": 3,
        "HIDDEN": 64,
        "FEED_FORWARD": 8,
        "PEERS": {"eager": lambda f: f},
    }.items():
        monkeypatch.setattr(f"compat._bench.workloads.transformer.{name}", value)
    report = json.loads(cli("bench", "transformer", "--json", "--repeats", 1).out)
    contests = report["workloads"]["transformer"]["contests"]
    assert [len(contest["contestants"]) for contest in contests] == [2] * 4 + [3] * 3


@pytest.mark.only_backend("cpu")
def test_verify_passes_here_and_fails_on_a_wrong_kernel(cli, backend, add_backend):
    status, out, _ = cli("verify", "--op", "fp8_dequantize")
    assert (status, out.splitlines()[-1]) == (0, "12 cases passed, and 0 failed.")
    wrong = Backend("wrong", devices=["cpu"])
    wrong.kernel("fp8_dequantize")(lambda data, *_: data.float())
    add_backend(wrong)
    _find_candidates.cache_clear()
    status, out, _ = cli("verify", "--op", "fp8_dequantize", "--backend", "wrong")
    _find_candidates.cache_clear()
    assert (status, out.splitlines()[-1]) == (1, "0 cases passed, and 3 failed.")
    assert "unknown op 'nothing'" in cli("verify", "--op", "nothing").err


def test_a_new_module_is_a_workload_and_its_broken_parts_are_lines(cli, add_workload):
    add_workload("needy", "from compat._bench.workloads import optional\noptional('not_here.ops')")
    add_workload(
        "noisy",
        "from compat._bench.cases import Contest\n"
        "def bench(options):\n"
        "    yield Contest('job', int, {'broken': lambda: 1 / 0, 'loud': print}, threads=3)",
    )
    workloads = json.loads(cli("bench", "needy", "noisy", "--json").out)["workloads"]
    assert list(workloads) == ["needy", "noisy"]
    assert workloads["needy"]["notes"] == ["Skipped needy: not_here is not installed."]
    assert workloads["noisy"]["notes"] == [
        "broken is left out of job: ZeroDivisionError: division by zero"
    ]
    (contest,) = workloads["noisy"]["contests"]
    assert contest["threads"] == 3
    assert [contestant["name"] for contestant in contest["contestants"]] == ["compat", "loud"]


PLANS = """
import json, os, pathlib
from compat._bench.cases import Contest, Plan
def bench(options):
    here = pathlib.Path(__file__).parent
    def build(title):
        (here / f"{title}.{os.getpid()}").touch()
        if title == "interrupted":
            raise KeyboardInterrupt
        return Contest(title, (lambda: 1 / 0) if title == "broken" else int, {"a": int, "b": int})
    for title in ("first", "broken", "second", "interrupted"):
        yield Plan(title, lambda title=title: build(title))
"""


def test_a_stopped_run_keeps_its_results_and_a_failure_costs_no_other(cli, add_workload, tmp_path):
    add_workload("stopped", PLANS)
    status, out, _ = cli("bench", "stopped", "--output", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    results = report["workloads"]["stopped"]
    assert (status, report["finished"], report["failed"]) == (130, False, ["broken"])
    assert [contest["title"] for contest in results["contests"]] == ["first", "second"]
    assert results["notes"] == ["Failed broken: ZeroDivisionError: division by zero"]
    assert "second (backend" in out
    assert cli("bench", "stopped", "--match", "broken").status == 1


def test_only_the_chosen_contests_are_built(cli, add_workload, tmp_path):
    add_workload("chosen", PLANS)
    status, out, _ = cli("bench", "chosen", "--match", "^SEC", "--without", "a", "--json")
    (contest,) = json.loads(out)["workloads"]["chosen"]["contests"]
    assert (status, json.loads(out)["finished"]) == (0, True)
    assert [contestant["name"] for contestant in contest["contestants"]] == ["compat", "b"]
    assert [path.stem for path in tmp_path.glob("*.[0-9]*")] == ["second"]
    assert "no title here matches 'third'" in cli("bench", "chosen", "--match", "third").err


@pytest.mark.parametrize("name", ["no such folder/report.json", "."])
def test_an_unwritable_report_fails_before_the_work(cli, tmp_path, name):
    status, out, err = cli("bench", "--output", tmp_path / name)
    assert (status, out) == (1, "")
    assert "cannot write the report" in err


@pytest.mark.parametrize(
    ("times", "calls"), [([1, 0], 1), ([0.01, 0.015], 2), ([0.003, 0.00011], 46), ([1e-6] * 2, 200)]
)
def test_short_calls_are_timed_many_at_once(monkeypatch, times, calls):
    remaining = iter(times)
    monkeypatch.setattr(measure, "seconds", lambda *_: next(remaining))
    assert measure.calls_per_timing(int, torch.device("cpu")) == calls


def test_a_slow_contestant_gets_fewer_turns(monkeypatch):
    monkeypatch.setattr(measure, "seconds", lambda run, _: run())
    runs = {"quick": lambda: 1, "slow": lambda: 4, "slowest": lambda: 50}
    times = measure.interleaved_seconds("", runs, 5, torch.device("cpu"), allowance=10)
    assert times == {"quick": [1] * 5, "slow": [4] * 3, "slowest": [50]}


def test_contestants_take_turns():
    order = []
    runs = {name: lambda name=name: order.append(name) for name in "abc"}
    measure.interleaved_seconds("", runs, 3, torch.device("cpu"))
    assert "".join(order) == "abcbcacab"


def test_peak_memory_sees_malloc_despite_reuse_and_earlier_peaks():
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def use(mebibytes):
        # Blocks this small come from the heap, which malloc keeps for reuse.
        blocks = [libc.malloc(2**16) for _ in range(16 * mebibytes)]
        for block in blocks:
            ctypes.memset(block, 1, 2**16)
        for block in blocks:
            libc.free(block)

    use(200)
    peak = measure.peak_extra_bytes(lambda: use(40), torch.device("cpu"))
    assert peak == pytest.approx(40 * 2**20, rel=0.15)


@pytest.mark.parametrize(
    "words",
    [
        *[[name, "{}"] for name in ("scan", "migrate", "replay", "run", "demo", "info")],
        ["demo", "--plot", "{}/a.png"],
        ["bench", "--scan", "{}"],
        ["bench", "--output", "{}/a.json"],
        ["verify", "--output", "{}/a.json"],
        ["verify", "--op", "{}"],
    ],
    ids=" ".join,
)
def test_a_path_with_escape_codes_is_printed_as_text(capsys, words):
    with contextlib.suppress(SystemExit):
        main([word.format("\x1b[2J\x9b") for word in words])
    printed = "".join(capsys.readouterr())
    assert "\\x1b[2" in printed
    assert not {"\x1b", "\x9b"} & set(printed)
