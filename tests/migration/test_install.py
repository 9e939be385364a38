"""`compat.install()` changes the process for good, so each case has one of its own."""

import subprocess
import sys

import pytest

import compat


@pytest.fixture
def passes(tmp_path):
    def run(code):
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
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
