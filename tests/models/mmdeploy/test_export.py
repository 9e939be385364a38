"""Unmodified mmdeploy exports a small Mask R-CNN with DCNv2, with its own operators."""

from collections import Counter

import onnx
import onnxruntime
import pytest
import torch
from mmengine.config import Config
from torch.testing import assert_close

from ..deploy.openmmlab.detectors import samples_for
from ..deploy.openmmlab.small import small_mask_rcnn

LIMITS = {
    "score_threshold": 0.0,
    "iou_threshold": 0.5,
    "max_output_boxes_per_class": 100,
    "pre_top_k": 200,
    "keep_top_k": 12,
    "export_postprocess_mask": False,
}
INTERFACE = {
    "input_names": ["input"],
    "output_names": ["dets", "labels", "masks"],
    "dynamic_axes": {"input": {2: "height", 3: "width"}},
}


@torch.no_grad()
def calibrate(model, image):
    """Scale each layer, so that no scores tie and no box collapses. Runtimes differ on both."""
    names = {layer: name for name, layer in model.named_modules()}

    def scale(layer, inputs):
        hooks.pop(layer).remove()
        if layer.bias is not None:
            layer.bias.zero_()
        layer.weight *= (0.1 if names[layer].endswith("_reg") else 1) / layer(*inputs).std()

    layers = [layer for layer in names if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)]
    hooks = {layer: layer.register_forward_pre_hook(scale) for layer in layers}
    model.predict(image, samples_for(image))


@pytest.mark.oracle("mmdeploy")
def test_onnxruntime_gives_the_rewritten_models_results_on_another_size(tmp_path):
    from mmdeploy.apis.onnx import export
    from mmdeploy.backend.onnxruntime.init_plugins import get_ops_path
    from mmdeploy.codebase import import_codebase
    from mmdeploy.core import RewriterContext
    from mmdeploy.utils import Codebase

    model, sample, image = small_mask_rcnn(), torch.randn(1, 3, 96, 128), torch.randn(1, 3, 160, 96)
    calibrate(model, image)
    import_codebase(Codebase.MMDET)
    codebase = {"type": "mmdet", "task": "ObjectDetection", "post_processing": LIMITS}
    config = Config(
        {
            "codebase_config": codebase,
            "backend_config": {"type": "onnxruntime"},
            "ir_config": {"type": "onnx", **INTERFACE},
        }
    )
    # The rewritten model is the oracle, since it picks its boxes in other ways than mmdet does.
    with RewriterContext(config, "onnxruntime"), torch.no_grad():
        expected = model(image, samples_for(image), mode="predict")
    assert (expected[0][0, :, 4] > 0).sum() == LIMITS["keep_top_k"]

    export(
        model,
        sample,
        str(tmp_path / "model"),
        "onnxruntime",
        input_metas={"data_samples": samples_for(sample), "mode": "predict"},
        context_info={"deploy_cfg": config},
        **INTERFACE,
    )
    counts = Counter(node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node)
    assert (counts["MMCVModulatedDeformConv2d"], counts["RoiAlign"]) == (1, 8)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.register_custom_ops_library(get_ops_path())
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    outputs = session.run(None, {"input": image.numpy()})
    assert_close(list(map(torch.from_numpy, outputs)), list(expected), rtol=1e-4, atol=1e-4)
