"""A small LiDAR detector, written for a GPU with spconv, mmcv and Transformer Engine."""

import spconv.pytorch as spconv
import torch
import transformer_engine.pytorch as te
from mmcv.ops import RoIAlign, nms, sigmoid_focal_loss
from torch import Tensor, nn

GRID = [4, 16, 16]


class Detector(nn.Module):
    """Scores the boxes that it is given, by the points under them."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = spconv.SparseSequential(
            spconv.SubMConv3d(3, 16, 3),
            nn.Tanh(),
            spconv.SparseConv3d(16, 16, 3, stride=2, padding=1),
        )
        self.pool = RoIAlign(2, spatial_scale=0.5, sampling_ratio=2)
        self.head = nn.Sequential(te.RMSNorm(128), te.Linear(128, 1))

    def forward(self, features: Tensor, sites: Tensor, rois: Tensor) -> Tensor:
        voxels = spconv.SparseConvTensor(features, sites, GRID, batch_size=1)
        from_above = self.backbone(voxels).dense().flatten(1, 2)
        logits: Tensor = self.head(self.pool(from_above, rois).flatten(1))
        return logits


def loss(logits: Tensor, holds_a_car: Tensor) -> Tensor:
    background = 1 - holds_a_car.long()
    value: Tensor = sigmoid_focal_loss(logits, background, 2.0, 0.25, None, "mean")
    return value


@torch.no_grad()
def best_boxes(logits: Tensor, rois: Tensor) -> Tensor:
    boxes: Tensor = nms(rois[:, 1:], logits[:, 0].sigmoid(), 0.3)[0]
    return boxes
