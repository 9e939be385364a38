import json
import os

import pytest

import compat

ROTARY = "mindspeed.ops.npu_rotary_position_embedding"


@pytest.fixture
def migrated(project, command):
    def run(source, *options):
        file = project({"a.py": source}) / "a.py"
        before, findings = (
            file.read_bytes(),
            json.loads(command("scan", ".", "--json")[1])["findings"],
        )
        assert command("migrate", ".", "--write", *options)[0] == 0
        once = file.read_bytes()
        assert any(each["migrate"] for each in findings) == (once != before)
        assert command("migrate", ".", "--write", *options)[1].startswith("Nothing to rewrite.")
        assert file.read_bytes() == once
        return once

    return run


@pytest.mark.parametrize(
    ("source", "bound"),
    [
        ("import spconv", {"spconv": "spconv"}),
        ("import spconv as s, os", {"s": "spconv", "os": None}),
        ("import spconv.pytorch", {"spconv": "spconv"}),
        ("import spconv.pytorch as spconv", {"spconv": "spconv.pytorch"}),
        ("import os, mx_driving.fused, sys", {"os": None, "mx_driving": "mx_driving", "sys": None}),
        ("from spconv import pytorch as p", {"p": "spconv.pytorch"}),
        ("from cumm import tensorview", {"tensorview": "cumm.tensorview"}),
        ("import mmcv\nf = mmcv.ops.nms", {"mmcv": "mmcv", "f": "mmcv.ops.nms"}),
        ("import mmcv as m\nf = m.ops.nms", {"m": "mmcv", "f": "mmcv.ops.nms"}),
        ("from mmcv import ops", {"ops": "mmcv.ops"}),
        ("from mmcv.ops.nms import (\n nms,  # Why.\n)", {"nms": "mmcv.ops.nms"}),
        ("import transformer_engine.common.recipe", {"transformer_engine": "transformer_engine"}),
        (f"import {ROTARY} as rope", {"rope": ROTARY}),
        ("compat = 1; import spconv.utils", {"compat": None, "spconv": "spconv"}),
    ],
)
def test_every_name_keeps_its_binding(migrated, source, bound):
    exec(migrated(source), names := {})
    del names["__builtins__"]
    assert names.keys() == bound.keys()
    for name, path in bound.items():
        assert path is None or names[name] is eval(f"compat.{path}", {"compat": compat})
    assert names.get("compat", 1) == 1


@pytest.mark.parametrize(
    "source",
    [
        "from . import spconv\nfrom .mmcv.ops import nms\nimport spconvolution, my.spconv",
        "import mmcv\nfrom mmcv.cnn import ConvModule\nmmcv.imread(x)",
        "import mmcv",
        "import mindspeed.megatron_adaptor",
        "from transformer_engine.pytorch import Linear, FusedMLAQUpProjRopeQuant",
    ],
)
def test_what_is_not_ours_stays(migrated, source):
    assert migrated(source) == source.encode()


def test_only_moves_the_named_libraries(migrated):
    source = b"import %sspconv as s, %scumm.tensorview as tv\nfrom mmcv.ops import nms\n"
    assert migrated(source % (b"", b""), "--only", "spconv") == source % (b"compat.", b"compat.")


def test_it_says_what_is_left_and_goes_on_past_a_broken_file(project, command):
    root = project(
        {
            "a.py": "import spconv\ndef (",
            "b.py": "import mmdet, spconv\nfrom spconv.pytorch.ops import fused_indice_conv",
            "c.py": "from . import iou3d_nms_cuda",
        }
    )
    (root / "b.py").chmod(0o751)
    status, output, _ = command("migrate", ".", "--write")
    assert (status, (root / "a.py").read_text()) == (0, "import spconv\ndef (")
    assert (root / "b.py").stat().st_mode & 0o777 == 0o751
    for part in (
        "Rewrote 1 file.",
        "a.py:2: left alone",
        "b.py:2: compat does not offer spconv.pytorch.ops.fused_indice_conv",
        "compat.install() is still needed",
        "mmdet imports mmcv itself",
        "`compat run` is still needed, since it supplies iou3d_nms_cuda.",
    ):
        assert part in output


def test_a_write_that_fails_leaves_the_file_whole(project, command, monkeypatch):
    def full(handle):
        raise OSError(28, "No space left on device")

    root = project({"a.py": "import spconv"})
    monkeypatch.setattr(os, "fsync", full)
    status, output, _ = command("migrate", ".", "--write")
    assert (status, "a.py: left alone: No space left" in output) == (1, True)
    assert {path.name: path.read_text() for path in root.iterdir()} == {"a.py": "import spconv"}


def test_a_program_for_spconv_1_has_no_blocker_and_moves(project, command, python):
    program = """
import numpy, spconv, torch
from spconv.utils import VoxelGeneratorV2
from spconv.modules import SparseSequential

voxels = VoxelGeneratorV2([1, 1, 1], [0, 0, 0, 2, 2, 2], 1).generate(numpy.ones((1, 3), "float32"))
sites = torch.nn.functional.pad(torch.tensor(voxels["coordinates"]), (1, 0))
x = spconv.SparseConvTensor(None, sites, [2, 2, 2], 1)
x.features = torch.tensor(voxels["voxels"][:, 0])
net = SparseSequential(spconv.SubMConv3d(3, 1, 3, bias=False))
net.load_state_dict({"0.weight": torch.ones(3, 3, 3, 3, 1)})
print(net(x).features.item())
"""
    project({"a.py": program, "requirements.txt": "spconv==1.2.1"})
    assert command("scan", ".", "--check")[0] == 0
    assert command("migrate", ".", "--write")[0] == 0
    assert python("a.py").stdout == "3.0\n"
