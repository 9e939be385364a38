"""Unmodified mmdet and mmdet3d models, from their own configs, each train a step and predict."""

import copy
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


def build(package, name, changes):
    init_default_scope(package)
    config = Config.fromfile(Path(import_module(package).__file__).parent / ".mim/configs" / name)
    config.merge_from_dict({f"model.{key}": value for key, value in changes.items()})
    model = MODELS.build(config.model)
    model.init_weights()
    return model


def train_and_predict(model, batch):
    """Gives the losses, the gradients, the first sample's prediction and the calls of our ops."""
    with compat.trace() as trace:
        inputs = model.data_preprocessor(copy.deepcopy(batch), True)
        loss, losses = model.parse_losses(model(**inputs, mode="loss"))
        loss.backward()
        grads = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
        torch.optim.SGD(model.parameters(), 1e-5).step()
        with torch.no_grad():
            results = model.eval().test_step(copy.deepcopy(batch))
    assert loss.isfinite()
    assert grads.isfinite().all()
    assert grads.any()
    return losses, grads, results[0], trace.calls


# ResNet-50 at a sixteenth of its width. Shallower ResNets cannot hold deformable convolutions.
NARROW_RESNET = {"backbone.init_cfg": None, "backbone.base_channels": 4}
STAGES = [16, 32, 64, 128]
SMALL_RCNN = {
    "neck.in_channels": STAGES,
    "neck.out_channels": 16,
    "rpn_head.in_channels": 16,
    "rpn_head.feat_channels": 16,
    "roi_head.bbox_roi_extractor.out_channels": 16,
    "roi_head.bbox_head.in_channels": 16,
    "roi_head.bbox_head.fc_out_channels": 16,
    "roi_head.mask_roi_extractor.out_channels": 16,
    "roi_head.mask_head.in_channels": 16,
    "roi_head.mask_head.conv_out_channels": 16,
    "train_cfg.rpn_proposal.max_per_img": 20,
    "train_cfg.rcnn.sampler.num": 8,
    "test_cfg.rpn.max_per_img": 10,
    "test_cfg.rcnn.score_thr": 0,
    "test_cfg.rcnn.max_per_img": 5,
}
ONE_LAYER = {
    "neck.in_channels": STAGES[1:],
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
            "panoptic_head.in_channels": STAGES,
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
        {
            "neck.in_channels": STAGES,
            "neck.out_channels": 16,
            "bbox_head.in_channels": 16,
            "bbox_head.feat_channels": 16,
            "test_cfg.score_thr": 0,
            "test_cfg.nms_pre": 50,
        },
        "nms",
    ),
}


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
SHALLOW = {"backbone.layer_nums": [0, 0]}
DETECTORS_3D = {
    "second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py": (
        VOXELS
        | SHALLOW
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
            "backbone.layer_nums": [0, 0, 0],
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
            "pts_backbone.layer_nums": [0, 0],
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
        | SHALLOW
        | {
            "middle_encoder.sparse_shape": [41, 128, 128],
            "rpn_head.anchor_generator.ranges": [[0, -3.2, -1.78, 6.4, 3.2, -1.78]],
            "roi_head.bbox_head.down_conv_channels": [16, 16],
            "roi_head.bbox_head.shared_fc_channels": [16, 32],
            "train_cfg.rpn_proposal.nms_post": 2,
            "train_cfg.rcnn.sampler.num": 2,
            "test_cfg.rpn.nms_post": 2,
            "test_cfg.rpn.score_thr": -100,  # This model compares logits.
            "test_cfg.rcnn.score_thr": -100,
        },
        {"columns": 4},
        "roiaware",
    ),
}


def model_and_batch(name):
    if name in DETECTORS_2D:
        batch = demo_mm_inputs(1, [[3, 64, 96]], num_items=[2], with_mask="mask" in name)
        if masks := batch["data_samples"][0].gt_instances.get("masks"):
            masks.masks = masks.masks.astype(np.uint8)  # As a dataset gives them, and not float64.
        return build("mmdet", name, NARROW_RESNET | DETECTORS_2D[name][0]), batch
    changes, batch, _ = DETECTORS_3D[name]
    return build("mmdet3d", name, changes), lidar_batch(**batch)


def scores(result):
    if "pred_instances_3d" in result:
        return result.pred_instances_3d.scores_3d.cpu()
    return result.pred_instances.scores.cpu()


@pytest.mark.parametrize("name", DETECTORS_2D | DETECTORS_3D)
def test_on_the_cpu(name):
    op = (DETECTORS_2D | DETECTORS_3D)[name][-1]
    _, _, result, calls = train_and_predict(*model_and_batch(name))
    assert len(scores(result)) > 0
    assert any(op in call.op for call in calls)


@pytest.mark.oracle("torch_npu")
@pytest.mark.filterwarnings("ignore:(?!.*set aside):compat.FallbackWarning")
@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("deformable_detr/deformable-detr_r50_16xb2-50e_coco.py", "deformable_attention"),
        ("second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py", "sparse_conv"),
    ],
)
def test_the_npu_agrees_with_the_cpu(name, op, monkeypatch):
    monkeypatch.setattr("torch.npu.conv.allow_hf32", False)
    model, batch = model_and_batch(name)
    for layer in model.modules():  # The two devices draw different random numbers.
        if isinstance(layer, torch.nn.Dropout | torch.nn.MultiheadAttention):
            layer.eval()
        # New layers sample exactly one pixel outside a level, where the gradient has two values.
        if hasattr(layer, "sampling_offsets"):
            layer.sampling_offsets.bias.data += 0.03
        # Torch's norm rounds enough to flip a few ReLUs, so a hook keeps it on the CPU too.
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.register_forward_hook(lambda *_: None)
    losses, grads, result, calls = train_and_predict(copy.deepcopy(model).to("npu"), batch)
    cpu_losses, cpu_grads, cpu_result, _ = train_and_predict(model, batch)

    assert grads.device.type == "npu"
    assert {call.backend for call in calls if call.op == op} == {"ascend"}
    torch.testing.assert_close(losses, cpu_losses, check_device=False, rtol=1e-4, atol=1e-6)
    assert (grads.cpu() - cpu_grads).norm() < 1e-3 * cpu_grads.norm()
    torch.testing.assert_close(scores(result), scores(cpu_result))
