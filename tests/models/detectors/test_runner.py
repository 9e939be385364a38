"""mmengine's `Runner` saves, resumes and evaluates a detector, with `weights_only` on."""

import json
from pathlib import Path

import mmcv
import mmdet
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

CONFIG = Path(mmdet.__file__).parent / ".mim/configs/retinanet/retinanet_r50_fpn_1x_coco.py"
SMALL = {
    "model.backbone.init_cfg": None,
    "model.backbone.base_channels": 4,
    "model.backbone.num_stages": 2,
    "model.backbone.strides": (1, 2),
    "model.backbone.dilations": (1, 1),
    "model.backbone.out_indices": (0, 1),
    "model.backbone.dcn": {"type": "DCNv2"},
    "model.backbone.stage_with_dcn": (False, True),
    "model.neck.in_channels": [16, 32],
    "model.neck.out_channels": 16,
    "model.neck.num_outs": 1,
    "model.bbox_head.anchor_generator.strides": [8],
    "model.bbox_head.in_channels": 16,
    "model.bbox_head.feat_channels": 16,
    "model.bbox_head.stacked_convs": 1,
    "model.bbox_head.num_classes": 1,
    "model.test_cfg.score_thr": 0,
    "optim_wrapper.optimizer": {"_delete_": True, "type": "Adam", "lr": 0.01},
    "param_scheduler.0.end": 6,  # The warm-up goes on past the first checkpoint.
    "default_hooks.checkpoint.save_best": "auto",
    "train_cfg.max_epochs": 2,
    "randomness": {"seed": 0},
    "log_level": "ERROR",
}


def write_squares(folder):
    """A COCO dataset of eight images, each with one white square."""
    images, boxes = [], []
    for index in range(8):
        x, y = 8 * (index % 4), 24 * (index // 4)
        image = np.zeros((64, 64, 3), np.uint8)
        image[y : y + 32, x : x + 32] = 255
        mmcv.imwrite(image, str(folder / f"{index}.png"))
        images.append({"id": index, "file_name": f"{index}.png", "width": 64, "height": 64})
        box = {"bbox": [x, y, 32, 32], "area": 32 * 32, "iscrowd": 0, "category_id": 1}
        boxes.append({"id": index + 1, "image_id": index, **box})
    categories = [{"id": 1, "name": "square"}]
    dataset = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    (folder / "squares.json").write_text(json.dumps(dataset))


def run(data, name, **changes):
    config = Config.fromfile(CONFIG, format_python_code=False)  # That takes seconds a checkpoint.
    config.merge_from_dict(SMALL | changes)
    config.work_dir = str(data / name)
    config.val_evaluator.ann_file = str(data / "squares.json")
    for loader in (config.train_dataloader, config.val_dataloader):
        loader.update(num_workers=0, persistent_workers=False)
        loader.dataset.update(data_root=str(data), ann_file="squares.json", data_prefix={"img": ""})
        loader.dataset.metainfo = {"classes": ["square"]}
        # A checkpoint does not hold the state of the random numbers.
        steps = [step for step in loader.dataset.pipeline if step.type != "RandomFlip"]
        loader.dataset.pipeline = [
            {**step, "scale": (64, 64)} if step.type == "Resize" else step for step in steps
        ]
    runner = Runner.from_cfg(config)
    runner.train()
    return runner.model.state_dict(), runner.message_hub.get_scalar(
        "val/coco/bbox_mAP_50"
    ).current()


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "cpu")  # It would choose the simulated NPU.
    write_squares(tmp_path)
    weights, precision = run(tmp_path, "whole")
    resumed = run(tmp_path, "resumed", resume=True, load_from=f"{tmp_path}/whole/epoch_1.pth")

    assert [path.name for path in tmp_path.glob("resumed/epoch*")] == ["epoch_2.pth"]
    torch.testing.assert_close(resumed[0], weights, rtol=0, atol=0)
    assert resumed[1] == precision > 0.5


def test_a_checkpoint_cannot_use_getattr_for_anything_else(tmp_path):
    class Lookup:
        def __reduce__(self):
            return getattr, (torch.ones(1), "sum")

    torch.save(Lookup(), tmp_path / "other.pth")
    with pytest.raises(ValueError, match="may not look up 'sum'"):
        torch.load(tmp_path / "other.pth")
