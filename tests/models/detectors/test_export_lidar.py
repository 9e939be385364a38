"""mmdet3d's detectors export from points to boxes, and onnxruntime predicts what mmdet3d does."""

import runpy
from pathlib import Path

import pytest
import torch
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes

from ...backends.onnx.exporting import EXPORTERS, exported, in_onnxruntime
from .test_models import RANGE, build

Detector = runpy.run_path(str(Path(__file__).parents[3] / "examples/export_lidar.py"))["Detector"]
ANCHORS = {
    "data_preprocessor.voxel_layer.point_cloud_range": RANGE,
    "bbox_head.anchor_generator.ranges": [[0, -3.2, -1.78, 6.4, 3.2, -1.78]] * 3,
}
SECOND = "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py"
PILLARS = "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py"
CENTERPOINT = "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py"
SMALL = {
    SECOND: ANCHORS
    | {
        "middle_encoder.sparse_shape": [41, 128, 128],
        "middle_encoder.encoder_channels": [[16], [16], [16], [16]],
        "middle_encoder.encoder_paddings": [[1], [1], [1], [(0, 1, 1)]],
        "backbone.layer_nums": [0, 0],
    },
    PILLARS: ANCHORS
    | {
        "voxel_encoder.point_cloud_range": RANGE,
        "middle_encoder.output_shape": [40, 40],
        "backbone.layer_nums": [0, 0, 0],
    },
    CENTERPOINT: {
        "data_preprocessor.voxel_layer.point_cloud_range": [-6.4, -6.4, -5, 6.4, 6.4, 3],
        "pts_middle_encoder.sparse_shape": [41, 128, 128],
        "pts_middle_encoder.encoder_channels": [[16, 16], [16], [16], [16]],
        "pts_middle_encoder.encoder_paddings": [[0, 1], [1], [(0, 1, 1)], [0]],
        "pts_backbone.layer_nums": [0, 0],
        "pts_bbox_head.tasks": [{"class_names": ["car"]}, {"class_names": ["bus", "van"]}],
        "pts_bbox_head.bbox_coder.max_num": 40,
    },
}


def cloud(points, columns):
    return (
        torch.rand(points, columns) * torch.tensor([5, 3, 1, 1, 1][:columns])
        - torch.eye(columns)[2]
    )


def predicted(model, points):
    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    with torch.no_grad():
        (result,) = model.test_step({"inputs": {"points": [points]}, "data_samples": [sample]})
    found = result.pred_instances_3d
    return best_first(found.bboxes_3d.tensor, found.scores_3d, found.labels_3d.long())


def best_first(boxes, scores, labels):
    order = scores.argsort(descending=True)
    return boxes[order], scores[order], labels[order]


def fit_to(model, points):
    """Give random weights a signal that survives the layers, and a threshold above empty space."""
    norms = [layer for layer in model.modules() if hasattr(layer, "running_var")]
    for norm in norms:
        norm.momentum = 1
    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    with torch.no_grad():
        model.train().test_step({"inputs": {"points": [points]}, "data_samples": [sample]})
    for norm in norms:  # Now empty space gives zeros.
        norm.running_mean.zero_()
    head = getattr(model, "pts_bbox_head", None) or model.bbox_head
    is_centres = hasattr(head, "task_heads")
    biases = (
        [each.heatmap[-1].bias for each in head.task_heads] if is_centres else [head.conv_cls.bias]
    )
    for bias in biases:
        torch.nn.init.constant_(bias, -2.25)  # A score just under the configs' threshold of 0.1.
    model.eval()


@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        (SECOND, "dynamo"),
        (SECOND, "torchscript"),
        (PILLARS, "dynamo"),  # Its encoder writes through a view, which the other exporter misses.
        (CENTERPOINT, "torchscript"),
        (CENTERPOINT, "dynamo"),
    ],
)
def test_from_points_to_boxes(name, exporter):
    columns = 5 if name == CENTERPOINT else 4
    model = build("mmdet3d", name, SMALL[name])
    fit_to(model, cloud(500, columns))
    samples = [[cloud(points, columns)] for points in (60, 900)]
    detector = Detector(model, *samples[0])
    run = in_onnxruntime(exported(detector, samples, EXPORTERS[exporter], optimize=False))
    for (points,) in samples:
        expected = predicted(model, points)
        assert len(expected[0]) > 0
        torch.testing.assert_close(best_first(*run(points)), expected, rtol=1e-3, atol=1e-4)
    # mmdet3d itself fails on a cloud with no voxel.
    for nothing in (cloud(7, columns) + 99, cloud(0, columns)):
        assert [len(x) for x in run(nothing)] == [0, 0, 0]
