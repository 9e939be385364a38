"""mmengine's `Runner` saves, resumes and evaluates, with `weights_only` on."""

import pytest
import torch
from mmcv.cnn import build_conv_layer
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Deformable(BaseModel):
    def __init__(self):
        super().__init__()
        self.conv = build_conv_layer({"type": "DCNv2"}, 2, 2, 3, padding=1)

    def forward(self, images, mode):
        errors = (self.conv(images) - images).square().mean((1, 2, 3))
        return (
            {"loss": errors.mean()} if mode == "loss" else [{"error": e} for e in errors.tolist()]
        )


class MeanError(BaseMetric):
    default_prefix = "copy"

    def process(self, data_batch, data_samples):
        self.results += [sample["error"] for sample in data_samples]

    def compute_metrics(self, results):
        return {"error": sum(results) / len(results)}


def run(folder, epochs, resume=False):
    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader([{"images": x} for x in torch.randn(4, 2, 5, 5)], 2)
    runner = Runner(
        Deformable(),
        str(folder),
        train_dataloader=loader,
        val_dataloader=loader,
        train_cfg={"by_epoch": True, "max_epochs": epochs},
        val_cfg={},
        val_evaluator=[MeanError()],
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1, "momentum": 0.9}},
        randomness={"seed": 0},
        resume=resume,
        log_level="ERROR",
    )
    runner.train()
    return runner.val()["copy/error"]


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    halfway = run(tmp_path / "broken", 1)
    (tmp_path / "broken" / "epoch_1.pth").rename(tmp_path / "moved.pth")
    (tmp_path / "broken" / "last_checkpoint").write_text(str(tmp_path / "moved.pth"))
    assert run(tmp_path / "broken", 2, resume=True) == run(tmp_path / "whole", 2) < halfway
    assert not (tmp_path / "broken" / "epoch_1.pth").exists()


def test_a_checkpoint_cannot_use_getattr_for_anything_else(tmp_path):
    class Lookup:
        def __reduce__(self):
            return getattr, (torch.ones(1), "sum")

    torch.save(Lookup(), tmp_path / "other.pth")
    with pytest.raises(ValueError, match="may not look up 'sum'"):
        torch.load(tmp_path / "other.pth")
