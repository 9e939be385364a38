"""Which names are ours, which are mmcv-lite's, and what happens without it."""

import subprocess
import sys

import pytest

import compat


def test_the_short_name_gives_the_same_objects():
    import compat.mmcv.ops.multi_scale_deform_attn as long
    import compat.ops.multi_scale_deform_attn as short
    from compat.ops import MultiScaleDeformableAttention

    assert compat.ops is compat.mmcv.ops
    assert short is long
    assert MultiScaleDeformableAttention is long.MultiScaleDeformableAttention


@pytest.mark.oracle("mmcv")
def test_other_names_are_mmcv_lites_own_objects():
    import mmcv.cnn.bricks.conv_module

    from compat.mmcv import imread, transforms
    from compat.mmcv.cnn.bricks.conv_module import ConvModule

    assert ConvModule is mmcv.cnn.bricks.conv_module.ConvModule
    assert compat.mmcv.cnn is mmcv.cnn
    assert (imread, transforms) == (mmcv.imread, mmcv.transforms)
    assert (mmcv.cnn.__name__, mmcv.cnn.__spec__.name) == ("mmcv.cnn", "mmcv.cnn")
    assert compat.mmcv.__version__ == mmcv.__version__
    exec("from compat.mmcv import *", starred := {})
    assert {"imread", "ops"} <= set(starred) & set(dir(compat.mmcv))
    assert not hasattr(compat.mmcv, "no_such_name")
    with pytest.raises(ModuleNotFoundError, match=r"compat\.mmcv\.cnn\.nothing"):
        import compat.mmcv.cnn.nothing as _  # noqa: F401


def test_without_mmcv_the_ops_work_and_other_names_say_what_to_install(tmp_path):
    script = """
import sys
sys.modules["mmcv"] = sys.modules["mmengine"] = None
from compat.ops import MultiScaleDeformableAttention
print(MultiScaleDeformableAttention(init_cfg={"type": "Xavier"}).init_cfg)
for line in ("import compat.mmcv.cnn", "from compat.mmcv import imread",
             "import compat; compat.mmcv.imread"):
    try:
        exec(line)
    except (ImportError, AttributeError) as error:
        print("pip install mmcv-lite" in str(error))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["{'type': 'Xavier'}", "True", "True", "True"]
