"""Holds what compat offers over a release of mmcv 1.x to that release's own source."""

import ast
import re
import sys
from importlib import import_module
from pathlib import Path

import mmcv
import torch
from mmcv import ops
from mmcv.cnn import build_conv_layer
from mmcv.cnn.bricks import registry
from mmcv.cnn.bricks.transformer import build_attention
from mmcv.runner import BaseModule
from mmcv.utils import ext_loader
from torch.testing import assert_close

SOURCES = sorted((Path(mmcv.__file__).parent / "ops").glob("*.py"))
REGISTRIES = "ATTENTION", "CONV_LAYERS", "NORM_LAYERS", "PLUGIN_LAYERS", "UPSAMPLE_LAYERS"
# These are steps of mmcv's own way to compute an op or its gradient.
NOT_OFFERED = """
    FusedBiasLeakyReLUFunctionBackward NEG_INF_DIAG SortVertices UpFirDn2dBackward box1_in_box2
    box_in_box box_intersection build_vertices calculate_area sort_indices
"""


def check_registries():
    decorated = r"^@(\w+)\.register_module\((?:name=)?'?(\w*)'?\)\nclass (\w+)"
    source = "\n".join(file.read_text() for file in SOURCES)
    theirs = {
        (where, key or name, name) for where, key, name in re.findall(decorated, source, re.M)
    }
    ours = {
        (where, key, layer.__name__)
        for where in REGISTRIES
        for key, layer in getattr(registry, where).module_dict.items()
        if layer.__module__.startswith("compat.")
    }
    assert ours == theirs
    assert type(build_conv_layer({"type": "DCNv2"}, 1, 1, 3)) is ops.ModulatedDeformConv2dPack
    assert isinstance(build_attention({"type": "MultiScaleDeformableAttention"}), BaseModule)


def check_each_module_has_its_names():
    missing = set()
    for file in SOURCES:
        module = import_module(f"mmcv.ops.{file.stem}".removesuffix(".__init__"))
        for statement in ast.parse(file.read_text()).body:
            match statement:
                case ast.FunctionDef(name) | ast.ClassDef(name) if name[0] != "_":
                    missing |= {name} - set(vars(module))
                case ast.Assign([ast.Name("__all__")], names):
                    missing |= set(ast.literal_eval(names)) - set(vars(module))
    assert missing <= set(NOT_OFFERED.split()), missing


def check_names_that_2x_lacks():
    from mmcv.ops.corner_pool import LeftPoolFunction, TopPoolFunction
    from mmcv.ops.point_sample import is_in_onnx_export_without_custom_ops
    from mmcv.ops.upfirdn2d import UpFirDn2d, upfirdn2d, upfirdn2d_native

    image = torch.tensor([[[[1.0, 4], [3, -2]]]])
    assert TopPoolFunction.apply(image).tolist() == [[[[3, 4], [3, -2]]]]
    assert LeftPoolFunction.apply(image).tolist() == [[[[4, 4], [3, -2]]]]
    assert ops.CornerPool.pool_functions["top"] is TopPoolFunction

    one = torch.ones(1, 1)
    assert upfirdn2d is ops.upfirdn2d
    assert_close(upfirdn2d(image, one, pad=(1, 0)), torch.nn.functional.pad(image, (1, 0, 1, 0)))
    wide = [[[[0, 1, 0, 4, 0], [0, 3, 0, -2, 0]]]]
    assert UpFirDn2d.apply(image, one, (2, 1), (1, 1), (1, 0, 0, 0)).tolist() == wide
    assert upfirdn2d_native(image, one, 2, 1, 1, 1, 1, 0, 0, 0).tolist() == wide

    layer = ops.RoIAlignRotated(out_size=(2, 3), spatial_scale=1, sample_num=4)
    assert (layer.out_size, layer.sample_num) == ((2, 3), 4)
    assert (ops.get_onnxruntime_op_path(), is_in_onnx_export_without_custom_ops()) == ("", False)


def check_the_extension():
    """Load and call it as BEVFormer does, at the centre of a level of 2 by 2."""
    extension = ext_loader.load_ext("_ext", ["ms_deform_attn_backward", "ms_deform_attn_forward"])
    value, weights = torch.tensor([1.0, -2, 4, 5]).view(1, 4, 1, 1), torch.ones(1, 1, 1, 1, 1)
    centre = torch.full((1, 1, 1, 1, 1, 2), 0.5)
    inputs = value, torch.tensor([[2, 2]]), torch.tensor([0]), centre, weights
    assert extension.ms_deform_attn_forward(*inputs, im2col_step=64).item() == 2
    grads = [torch.zeros_like(each) for each in (value, centre, weights)]
    extension.ms_deform_attn_backward(*inputs, torch.ones(1, 1, 1), *grads, im2col_step=64)
    assert [each.flatten().tolist() for each in grads] == [[0.25] * 4, [-2, 10], [2]]
    assert ext_loader.check_ops_exist()


def main():
    assert mmcv.__version__ == sys.argv[1]
    check_registries()
    check_each_module_has_its_names()
    check_names_that_2x_lacks()
    check_the_extension()
