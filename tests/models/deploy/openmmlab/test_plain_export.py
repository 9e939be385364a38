"""Deformable DETR and Mask R-CNN with DCNv2, through plain `torch.onnx.export`."""

import runpy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from ....backends.onnx.exporting import EXPORTERS, assert_exports
from . import detectors
from .small import small_deformable_detr, small_mask_rcnn

# Following an image's size through a backbone takes `dynamo=True` a minute, so there only the
# numbers of boxes change.
SIZES = {False: [(96, 128), (160, 96), (64, 192)], True: [(96, 128)] * 3}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
each_exporter = pytest.mark.parametrize("dynamo", EXPORTERS.values(), ids=EXPORTERS)


def assert_detects_as_mmdet(wrapper, dynamo):
    """The wrapper is held to mmdet's `predict`, and the graph to the wrapper. One finds nothing."""
    first, image, last = (torch.randn(1, 3, *size) for size in SIZES[dynamo])
    with torch.no_grad():
        found = wrapper.model.predict(image, detectors.samples_for(image))[0].pred_instances
        assert_close(wrapper(image, 0)[:3], (found.bboxes, found.scores, found.labels))
        best_three = found.scores[2:4].mean()
        samples = (first, torch.zeros(())), (image, best_three), (last, torch.ones(()))
        assert [len(wrapper(*sample)[0]) for sample in samples] == [len(found), 3, 0]
    assert_exports(wrapper, samples, dynamo, **CLOSE)


@each_exporter
def test_mask_rcnn_with_dcn_v2(dynamo):
    assert_detects_as_mmdet(detectors.MaskRcnn(small_mask_rcnn()), dynamo)


@each_exporter
def test_mmdets_deformable_detr(dynamo):
    assert_detects_as_mmdet(detectors.DeformableDetr(small_deformable_detr()), dynamo)


@each_exporter
def test_the_examples_deformable_detr(dynamo):
    example = runpy.run_path(str(Path(__file__).parents[4] / "examples/deformable_detr.py"))
    model = example["Detector"]()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 20
    assert_exports(model, [example["make_batch"](size)[:1] for size in (2, 5, 1)], dynamo, **CLOSE)
