import errno
import io
import os
import pickle
import resource
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import compat
from compat._ops import all_ops
from compat._ops.transformer.norm import rms_norm
from compat.cli import main
from compat.dispatch import Draw, backends

REFERENCE = backends()["reference"].kernels


@pytest.fixture
def faulty(add_backend):
    """Gives an op a kernel whose result passes through `spoil`."""
    backend = add_backend("faulty")
    return lambda op, spoil: backend.kernel(op)(lambda *args: spoil(REFERENCE[op].run(*args)))


def norm(x):
    return rms_norm(x, torch.ones(x.shape[1]), 1e-5, False)


def sparse_input():
    sites = torch.tensor([[0, 1, 1], [0, 1, 2], [0, 4, 4]])
    return compat.SparseConvTensor(torch.randn(3, 2), sites, [6, 6], 1)


def test_a_mismatch_has_its_op_backend_error_and_call_site_and_the_result_is_the_kernels(faulty):
    faulty("sparse_conv", lambda y: y + 0.25)
    layer, x = compat.SparseConv2d(2, 2, 3, 2), sparse_input()
    with compat.shadow() as shadow, compat.trace() as trace:
        line, y = sys._getframe().f_lineno, layer(x)
    (found,) = shadow.mismatches
    assert (found.op, found.backend) == ("sparse_conv", "faulty")
    assert (found.max_error, found.call_site) == (pytest.approx(0.25), f"{__file__}:{line}")
    assert torch.equal(y.features, layer(x).features)
    assert [call.op for call in trace.calls].count("sparse_conv") == 1
    assert found.call_site in str(shadow)


def test_a_fault_in_backward_alone_is_found_and_the_users_gradients_are_untouched(faulty):
    faulty("rms_norm", lambda y: 2 * y - y.detach())
    x = torch.randn(3, 5, requires_grad=True)
    (expected,) = torch.autograd.grad(norm(x).sum(), x)
    with compat.shadow() as shadow:
        with torch.inference_mode():
            norm(x)
        assert not shadow.mismatches
        state = torch.get_rng_state()
        checkpoint(norm, x, use_reentrant=False).sum().backward()
    assert shadow.mismatches[0].detail.startswith("gradient 0")
    assert torch.equal(x.grad, expected)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("spoil", [lambda y: y * torch.nan, lambda y: y.T])
def test_nan_and_a_wrong_shape_are_an_infinite_error(faulty, spoil):
    faulty("rms_norm", spoil)
    with compat.shadow() as shadow:
        norm(torch.randn(3, 5))
    assert shadow.mismatches[0].max_error == float("inf")


def test_the_tolerance_can_be_set_and_shadows_nest(faulty):
    faulty("rms_norm", lambda y: y * 1.001)
    with compat.shadow() as tight, compat.shadow(tolerance=0.01) as loose:
        norm(torch.randn(3, 5))
    assert (len(tight.mismatches), len(loose.mismatches), loose.calls_checked) == (1, 0, 1)


def test_compiled_code_is_checked_and_transformed_code_is_counted_as_skipped(faulty):
    faulty("rms_norm", lambda y: y + 1)
    with compat.shadow() as shadow:
        torch.compile(norm, backend="eager")(torch.randn(3, 5))
        torch.func.grad(lambda x: norm(x).sum())(torch.randn(3, 5))
    assert (len(shadow.mismatches), shadow.calls_checked, shadow.calls_skipped) == (1, 1, 1)


@pytest.mark.only_backend("cpu")
@pytest.mark.parametrize("name", list(backends()["cpu"].kernels))
def test_good_kernels_raise_no_alarm(backend, name):
    op = all_ops()[name]
    with compat.shadow() as shadow:
        for dtype in op.dtypes[1:3] or op.dtypes:
            for sample in op.samples.values():
                op.function(*sample(Draw(dtype)))
    assert shadow.mismatches == []
    assert shadow.calls_checked > 0


@pytest.mark.parametrize("name", ["sparse_conv", "voxelize", "fp8_matmul", "roi_align", "sde_step"])
def test_a_saved_call_replays(faulty, name, tmp_path, capsys):
    shift = [1]
    faulty(name, lambda y: (y[0] + shift[0], *y[1:]) if type(y) is tuple else y + shift[0])
    op = all_ops()[name]
    with compat.shadow(save_to=tmp_path / "new") as shadow:
        for _ in range(2):
            op.function(*next(iter(op.samples.values()))(Draw(torch.float32)))
    first, second = shadow.mismatches
    assert (list((tmp_path / "new").iterdir()), second.file) == ([first.file], None)
    assert compat.replay(first.file) == first
    assert main(["replay", str(first.file)]) == 1
    assert first.detail in capsys.readouterr().out
    shift[0] = 0
    assert main(["replay", str(first.file)]) == 0


def test_a_full_disk_keeps_the_mismatch_and_the_run_and_leaves_no_file(faulty, tmp_path):
    faulty("rms_norm", lambda y: y + 1)
    x, limits = torch.randn(64, 64), resource.getrlimit(resource.RLIMIT_FSIZE)
    with compat.shadow(save_to=tmp_path) as shadow:
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            y = norm(x)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert list(tmp_path.iterdir()) == []
    (found,) = shadow.mismatches
    assert (found.max_error, found.file) == (pytest.approx(1), None)
    assert found.save_error == "file too large"
    assert "not saved: file too large" in str(shadow)
    assert torch.equal(y, norm(x))


def test_a_disk_too_full_for_the_folder_does_not_stop_the_run(faulty, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    faulty("rms_norm", lambda y: y + 1)
    monkeypatch.setattr(os, "mkdir", full)
    with compat.shadow(save_to=tmp_path / "new") as shadow:
        norm(torch.randn(2, 4))
    assert [each.save_error for each in shadow.mismatches] == ["no space left on device"]


def test_the_report_prints_paths_as_text(faulty, tmp_path):
    faulty("rms_norm", lambda y: y + 1)
    with compat.shadow(save_to=tmp_path / "\x1b[2J\n") as shadow:
        norm(torch.randn(2, 4))
    assert "/\\x1b[2J\\n/" in str(shadow)


def stored(**changes):
    call = {"compat_call": 1, "op": "rms_norm", "backend": "reference", "device": "cpu"}
    call |= {"call_site": "a.py:1", "tolerance": None}
    call |= {"args": (torch.full((2, 4), 3.0), torch.ones(4), 1e-5, False)}
    torch.save(call | changes, file := io.BytesIO())
    return file.getvalue()


THREE = torch.tensor([3.0]).numpy().tobytes()
FOREIGN = {
    "absent": (lambda file: None, "no such file"),
    "folder": (os.mkdir, "not a regular file"),
    "pipe": (os.mkfifo, "not a regular file"),
    "checkpoint": (lambda file: torch.save({"op": 1}, file), "not a call that"),
    "empty": (b"", "not a call that"),
    "text": (b"text", "not a call that"),
    "pickle": (pickle.dumps({"compat_call": 1}, 4), "not a call that"),
    "cut": (stored()[:-30], "not a call that"),
    "flipped": (stored().replace(THREE * 8, bytes(32)), "damaged"),
    "version": (stored(compat_call=torch.ones(2)), "not a call that"),
    "newer": (stored(compat_call=2), "newer release"),
    "op": (stored(op=["a"]), "not a call that"),
    "backend": (stored(backend="a\n\x1b"), "backend"),
    "device": (stored(device="far"), "fails here"),
    "no arguments": (stored(args=()), "not a call that"),
    "wrong arguments": (stored(args=(torch.ones(2), "a", "b", None)), "fails here"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_another_file_is_refused_in_one_line(name, tmp_path, capsys, recwarn):
    (content, cause), file = FOREIGN[name], tmp_path / "call.pt"
    content(file) if callable(content) else file.write_bytes(content)
    assert main(["replay", str(file)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert (cause in line, line.isprintable(), recwarn.list) == (True, True, [])
