"""Unmodified mmdet and mmdet3d models, from their own configs, each train a step and predict."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.testing import demo_mm_inputs
from mmdet3d.structures import (
    DepthInstance3DBoxes,
    Det3DDataSample,
    LiDARInstance3DBoxes,
    PointData,
)
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData

import compat


def build(package, name, **changes):
    init_default_scope(package)
    config = Config.fromfile(Path(import_module(package).__file__).parent / ".mim/configs" / name)
    config.merge_from_dict({f"model.{key}": value for key, value in changes.items()})
    model = MODELS.build(config.model)
    model.init_weights()
    return model


def train_and_predict(model, make_batch):
    with compat.trace() as trace:
        loss, _ = model.parse_losses(
            model(**model.data_preprocessor(make_batch(), True), mode="loss")
        )
        loss.backward()
        with torch.no_grad():
            results = model.eval().test_step(make_batch())
    grads = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    assert loss.isfinite()
    assert grads
    assert all(grad.isfinite().all() for grad in grads)
    return results, {call.op for call in trace.calls}


SMALL_RCNN = {
    "train_cfg.rpn_proposal.max_per_img": 20,
    "train_cfg.rcnn.sampler.num": 8,
    "test_cfg.rpn.max_per_img": 10,
    "test_cfg.rcnn.score_thr": 0,
    "test_cfg.rcnn.max_per_img": 5,
}
ONE_LAYER = {
    "encoder.num_layers": 1,
    "decoder.num_layers": 1,
    "num_queries": 20,
    "test_cfg.max_per_img": 5,
}
DETECTORS_2D = {
    "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py": (ONE_LAYER, "attention"),
    "dino/dino-4scale_r50_8xb2-12e_coco.py": (ONE_LAYER, "attention"),
    "mask2former/mask2former_r50_8xb2-lsj-50e_coco.py": (
        {
            "panoptic_head.pixel_decoder.encoder.num_layers": 1,
            "panoptic_head.transformer_decoder.num_layers": 1,
            "train_cfg.num_points": 64,
            "data_preprocessor.batch_augments": None,
        },
        "attention",
    ),
    "dcn/mask-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py": (SMALL_RCNN, "deform"),
    "dcnv2/mask-rcnn_r50-mdconv-c3-c5_fpn_1x_coco.py": (SMALL_RCNN, "roi_align"),
    "retinanet/retinanet_r50_fpn_1x_coco.py": (
        {"test_cfg.score_thr": 0, "test_cfg.nms_pre": 50},
        "nms",
    ),
}


@pytest.mark.parametrize("name", DETECTORS_2D)
def test_mmdet(name):
    changes, op = DETECTORS_2D[name]
    model = build("mmdet", name, **{"backbone.init_cfg": None}, **changes)

    def make_batch():
        return demo_mm_inputs(1, [[3, 64, 96]], num_items=[2], with_mask="mask" in name)

    (result,), ops = train_and_predict(model, make_batch)
    assert len(result.pred_instances) > 0
    assert any(op in used for used in ops), ops


def lidar_batch(columns, box_type=LiDARInstance3DBoxes, velocity=False):
    samples, clouds = [], []
    for _ in range(2):
        boxes = torch.tensor(
            [[3.0, 1, -1.5, 3.9, 1.6, 1.5, 0.3], [4, -1.5, -1.5, 0.8, 0.6, 1.7, 0]]
        )
        points = torch.rand(2500, columns)
        points[:, :3] = points[:, :3] * torch.tensor([6, 6, 2]) + torch.tensor([0, -3, -2])
        boxes = torch.nn.functional.pad(boxes, (0, 2 * velocity))
        sample = Det3DDataSample(metainfo={"box_type_3d": box_type, "pcd_rotation": np.eye(3)})
        labels = torch.zeros(2, dtype=torch.int64)
        sample.gt_instances_3d = InstanceData(
            bboxes_3d=box_type(boxes, boxes.shape[1]), labels_3d=labels
        )
        sample.gt_pts_seg = PointData()
        samples.append(sample)
        clouds.append(points)
    return {"inputs": {"points": clouds}, "data_samples": samples}


# A range of 6.4 m, where the configs have 70 or 100.
RANGE = [0, -3.2, -3, 6.4, 3.2, 1]
VOXELS = {"data_preprocessor.voxel_layer.point_cloud_range": RANGE}
DETECTORS_3D = {
    "second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py": (
        VOXELS
        | {
            "middle_encoder.sparse_shape": [41, 128, 128],
            "bbox_head.anchor_generator.ranges": [[0, -3.2, -1.78, 6.4, 3.2, -1.78]],
            "test_cfg.score_thr": 0,
        },
        {"columns": 4},
        "sparse_conv",
    ),
    "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py": (
        VOXELS
        | {
            "voxel_encoder.point_cloud_range": RANGE,
            "middle_encoder.output_shape": [40, 40],
            "bbox_head.anchor_generator.ranges": [[0, -3.2, -1.78, 6.4, 3.2, -1.78]],
            "test_cfg.score_thr": 0,
        },
        {"columns": 4},
        "scatter",
    ),
    "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py": (
        {
            "data_preprocessor.voxel_layer.point_cloud_range": [-6.4, -6.4, -5, 6.4, 6.4, 3],
            "pts_middle_encoder.sparse_shape": [41, 128, 128],
            "pts_bbox_head.bbox_coder.max_num": 20,
            "pts_bbox_head.bbox_coder.score_threshold": 0,
            "train_cfg.pts.grid_size": [128, 128, 40],
            "train_cfg.pts.point_cloud_range": [-6.4, -6.4, -5, 6.4, 6.4, 3],
            "test_cfg.pts.score_threshold": 0,
        },
        {"columns": 5, "velocity": True},
        "sparse_conv",
    ),
    "votenet/votenet_8xb16_sunrgbd-3d.py": (
        {
            "backbone.num_points": [256, 128, 64, 32],
            "bbox_head.vote_aggregation_cfg.num_point": 16,
            "test_cfg.score_thr": 0,
        },
        {"columns": 4, "box_type": DepthInstance3DBoxes},
        "ball_query",
    ),
    "parta2/parta2_hv_secfpn_8xb2-cyclic-80e_kitti-3d-car.py": (
        VOXELS
        | {
            "middle_encoder.sparse_shape": [41, 128, 128],
            "rpn_head.anchor_generator.ranges": [[0, -3.2, -1.78, 6.4, 3.2, -1.78]],
            "train_cfg.rpn_proposal.nms_post": 4,
            "train_cfg.rcnn.sampler.num": 4,
            "test_cfg.rpn.nms_post": 4,
            "test_cfg.rpn.score_thr": -100,  # This model compares logits.
            "test_cfg.rcnn.score_thr": -100,
        },
        {"columns": 4},
        "roiaware",
    ),
}


@pytest.mark.parametrize("name", DETECTORS_3D)
def test_mmdet3d(name):
    changes, batch, op = DETECTORS_3D[name]
    results, ops = train_and_predict(
        build("mmdet3d", name, **changes), lambda: lidar_batch(**batch)
    )
    assert len(results[0].pred_instances_3d) > 0
    assert any(op in used for used in ops), ops
