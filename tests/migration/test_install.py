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


# What compat meets of mmcv 1.7. Its registries refuse a second entry of one name.
MMCV_1 = {
    "__init__.py": "",
    "runner/__init__.py": "from .base_module import BaseModule",
    "runner/base_module.py": """
import torch
class BaseModule(torch.nn.Module):
    def __init__(self, init_cfg=None):
        super().__init__()
""",
    "ops/__init__.py": "raise ModuleNotFoundError('mmcv._ext')",
    "cnn/bricks/transformer.py": """
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttention
""",
    "cnn/bricks/registry.py": """
class Registry:
    def __init__(self):
        self.module_dict = {}
    def register_module(self, name=None, force=False, module=None):
        assert name not in self.module_dict
        self.module_dict[name] = module
ATTENTION, CONV_LAYERS, NORM_LAYERS, PLUGIN_LAYERS, UPSAMPLE_LAYERS = [Registry() for _ in range(5)]
""",
}


def test_over_mmcv_1_its_registries_are_filled_and_its_names_keep_their_meaning(passes, tmp_path):
    for name, text in MMCV_1.items():
        (tmp_path / "mmcv" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mmcv" / name).write_text(text)
    passes("""
import sys
sys.modules["mmengine"] = None
import compat, torch
compat.install()
from mmcv.cnn.bricks.transformer import MultiScaleDeformableAttention as Attention
from mmcv import ops
from mmcv.cnn.bricks import registry
from mmcv.runner.base_module import BaseModule
assert isinstance(Attention(8, 2), BaseModule)
assert registry.ATTENTION.module_dict == {"MultiScaleDeformableAttention": Attention}
assert registry.NORM_LAYERS.module_dict == {"MMSyncBN": ops.SyncBatchNorm}
assert registry.PLUGIN_LAYERS.module_dict == {"CrissCrossAttention": ops.CrissCrossAttention}
assert registry.UPSAMPLE_LAYERS.module_dict == {"carafe": ops.CARAFEPack}
convolutions = registry.CONV_LAYERS.module_dict
assert len(convolutions) == 13 and convolutions["DCNv2"] is ops.ModulatedDeformConv2dPack

from mmcv.ops.upfirdn2d import upfirdn2d
assert upfirdn2d is ops.upfirdn2d and ops.get_onnxruntime_op_path() == ""
padded = upfirdn2d(torch.ones(1, 1, 1, 1), kernel=torch.tensor([[1.0, 2]]), pad=(2, 1))
assert padded[0, 0].tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 2], [0, 0, 0]]
print("end")
""")
