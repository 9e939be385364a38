"""Follows the migration guide, from the scan to the last rewritten import."""

import re
import shutil
from pathlib import Path

import pytest
from torch.utils import backend_registration

ROOT = Path(__file__).parents[2]
LIBRARIES = ["spconv", "mmcv", "transformer_engine"]


def losses(done):
    assert "best box: [8.0, 4.0, 14.0, 8.0]" in done.stdout
    return [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]


def test_the_loss_is_the_same_at_every_stage(project, command, python):
    folder = shutil.copytree(ROOT / "examples/lidar_project", project({}) / "project")
    run, train = ("-m", "compat", "run"), folder / "train.py"
    status, output, _ = command("scan", folder, "--check")
    assert (status, "5 imports in 1 file" in output) == (0, True)

    first = python(*run, "--device", "cpu", "--shadow", train)
    expected = losses(first)
    assert len(expected) == 10
    assert expected[-1] < expected[0] / 2
    assert re.search(r"\n0 of [1-9]\d* calls differ", first.stderr)

    # Only a recent torch can simulate a device.
    if hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        stand_ins = ROOT / "tests/stand_ins"
        npu = python(*run, "--device", "npu", "--trace", "--shadow", train, path=stand_ins)
        assert losses(npu) == pytest.approx(expected, rel=3e-3)  # Convolutions there use hf32.
        assert re.search(r"sparse_conv +ascend", npu.stderr)
        assert re.search(r"\n0 of [1-9]\d* calls differ", npu.stderr)

    for moved, library in enumerate(LIBRARIES, 1):
        said, *costs = command("migrate", folder, "--only", library, "--write")[1].splitlines()
        assert (said, bool(costs)) == ("Rewrote 1 file.", library == "transformer_engine")
        rest = ",".join(LIBRARIES[moved:]) or "none"
        assert losses(python(*run, "--device", "cpu", "--only", rest, train)) == expected
    assert "0 imports in 0 files" in command("scan", folder)[1]
