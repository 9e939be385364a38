"""`compat.install()` changes the process for good, so each case has one of its own."""

import subprocess
import sys

import pytest

import compat

QUICKLY = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)"


@pytest.fixture
def passes(tmp_path):
    def run(code):
        done = subprocess.run(
            [sys.executable, "-c", QUICKLY + code], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, done.stdout.split()[-1:]) == (0, ["end"]), done.stderr

    return run


@pytest.mark.oracle("mmcv")
@pytest.mark.oracle("spconv")
def test_both_paths_give_the_same_objects_and_the_backend_still_finds_the_real_spconv(passes):
    passes("""
import compat, torch
compat.install()
compat.install()
import mmcv.ops.nms, mmcv.ops.roi_align, spconv.pytorch.conv, transformer_engine.pytorch.ops
from mindspeed.ops.npu_rotary_position_embedding import npu_rotary_position_embedding
from mmcv.cnn import build_conv_layer
from mmcv.cnn.bricks.transformer import MultiScaleDeformableAttention
from mmcv.utils import ext_loader
from mmengine.utils.dl_utils import mmcv_full_available
from mx_driving.spconv import SubMConv3d
assert mmcv.ops is compat.mmcv.ops and spconv is compat.spconv
assert callable(mmcv.ops.nms) and callable(mmcv.ops.roi_align) and mmcv_full_available()
assert MultiScaleDeformableAttention is compat.ops.MultiScaleDeformableAttention
assert type(build_conv_layer({"type": "DCNv2"}, 2, 2, 3)) is compat.ops.ModulatedDeformConv2dPack
assert SubMConv3d is compat.mx_driving.SubMConv3d
ext = ext_loader.load_ext("_ext", ["ms_deform_attn_forward", "hard_voxelize_forward"])

layer = spconv.pytorch.SubMConv1d(1, 1, 3)
x = spconv.pytorch.SparseConvTensor(torch.ones(2, 1), torch.tensor([[0, 0], [0, 1]]), [3], 1)
with compat.use_backend("upstream"), compat.trace() as trace:
    theirs = layer(x).features
assert trace.calls[0].backend == "upstream" and torch.allclose(theirs, layer(x).features)
import spconv.pytorch.ops
assert spconv.pytorch.ops is compat.spconv.pytorch.ops
print("end")
""")


def test_libraries_move_one_at_a_time_and_may_be_missing(passes, tmp_path):
    (tmp_path / "transformer_engine.py").write_text("real = True")
    passes("""
import sys
sys.modules.update(mmcv=None, mmengine=None, cumm=None, spconv=None)
import compat, numpy
compat.install(["spconv"])
import cumm.tensorview as tv
from spconv.utils import Point2VoxelCPU3d
points = tv.from_numpy(numpy.ones((2, 3), "float32"))
generator = Point2VoxelCPU3d([1] * 3, [0] * 3 + [2] * 3, 3, 5, 5)
assert generator.point_to_voxel(points)[2].numpy() == [2]
assert sys.modules["mmcv"] is None
compat.install()
from mmcv.ops import nms
import transformer_engine
assert nms is compat.ops.nms and transformer_engine.real
try:
    compat.install("transformer_engine")
except RuntimeError as error:
    assert "already been imported" in str(error)
    print("end")
""")


def test_an_unknown_library_is_named():
    with pytest.raises(ValueError, match="unknown library 'mmdet'"):
        compat.install(["mmdet"])


@pytest.mark.oracle("accelerate")
def test_a_supplied_library_has_metadata_and_others_still_import(passes):
    passes("""
from importlib import metadata
import compat
entry_points = len(metadata.entry_points(group="console_scripts"))
assert "transformer_engine" not in metadata.packages_distributions()
compat.install()
compat.install()
assert metadata.version("Transformer-Engine") == metadata.version("transformer_engine") == "2.20.0"
assert metadata.packages_distributions()["transformer_engine"] == ["transformer_engine"]
assert len(metadata.entry_points(group="console_scripts")) == entry_points
assert not list(metadata.distributions(name="transformer_engine", path=["."]))
assert not list(metadata.distributions(name="mindspeed"))
import accelerate
assert accelerate.utils.is_transformer_engine_available()
print("end")
""")


def test_an_installed_original_keeps_its_metadata_for_itself_and_for_the_backend(passes, tmp_path):
    own = "from importlib import metadata\nseen = metadata.version('transformer_engine')"
    (tmp_path / "transformer_engine.py").write_text(own)
    (folder := tmp_path / "transformer_engine-1.5.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: transformer_engine\nVersion: 1.5\n")
    (folder / "top_level.txt").write_text("transformer_engine\n")
    (folder / "entry_points.txt").write_text("[theirs]\nplugin = transformer_engine\n")
    passes("""
from importlib import metadata
import compat
from compat.backends import Library
compat.install()
assert metadata.version("transformer_engine") == "1.5"
compat.install("transformer_engine")
assert metadata.version("transformer_engine") == "2.20.0"
assert len(metadata.entry_points(group="theirs")) == 1
real = Library("transformer_engine")
assert real[""].seen == real.version == "1.5"
print("end")
""")


@pytest.fixture
def pcdet(tmp_path):
    """One extension is built but cannot load, and the project has ported another to Python."""
    (ops := tmp_path / "pcdet" / "ops").mkdir(parents=True)
    (ops / "roiaware_pool3d_cuda.so").write_text("It needs libcudart.")
    (ops / "bev_pool_ext.py").write_text("ported = True")
    (tmp_path / "other" / "ops").mkdir(parents=True)


def test_openpcdets_extensions_are_supplied_where_they_are_missing(passes, pcdet):
    passes("""
import compat, torch
compat.install()
from pcdet.ops import bev_pool_ext, iou3d_nms_cuda, pointnet2_stack_cuda
from pcdet.version import __version__
boxes, keep = torch.ones(2, 7), torch.zeros(2, dtype=torch.long)
assert iou3d_nms_cuda.nms_gpu(boxes, keep, 0.5) == 1 and bev_pool_ext.ported is True
from pcdet.ops import roiaware_pool3d_cuda  # Its file is there, and fails to load.
assert roiaware_pool3d_cuda.__name__.startswith("compat.")
import other.ops.pointnet2_stack_cuda as in_a_fork
assert in_a_fork is pointnet2_stack_cuda and in_a_fork.__name__.startswith("compat.")
print("end")
""")


def test_a_known_extension_that_we_lack_imports_only_in_its_own_project(passes, pcdet):
    passes("""
import compat, pytest
from compat.migration._libraries import Extension, Manifest, manifests
lacking = [Extension("acme_ext")]
manifests()["acme"] = Manifest(name="acme", extensions=lacking, home_packages=["pcdet"])
compat.install()
from pcdet.ops import acme_ext
with pytest.raises(NotImplementedError, match="acme_ext.forward"):
    acme_ext.forward()
with pytest.raises(ModuleNotFoundError):
    import acme_ext
with pytest.raises(ImportError):  # So this project's `except ImportError` finds its own fallback.
    from other.ops import acme_ext
compat.install("acme")
from other.ops import acme_ext
print("end")
""")


def test_openpcdets_built_extensions_are_replaced_when_it_is_named(passes, pcdet):
    passes("""
import compat, pytest
compat.install("spconv")
with pytest.raises(ModuleNotFoundError):
    import pcdet.ops.iou3d_nms_cuda
compat.install("openpcdet")
from pcdet.ops import bev_pool_ext, roiaware_pool3d_cuda
assert roiaware_pool3d_cuda.__name__.startswith("compat.") and bev_pool_ext.ported is True
compat.install("openpcdet")

import sys, torch
sys.modules["fork.iou3d_nms_cuda"] = torch._C
with pytest.raises(RuntimeError, match="fork.iou3d_nms_cuda has already been imported"):
    compat.install("openpcdet")
print("end")
""")
