"""One small network from each family, with the state that its layers share."""

import torch
from catalogue import EXAMPLES, RECIPES, Example, floats, maps, rois, sites, sparse_tensor
from torch import nn

import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat.mmcv import ops
from compat.mx_driving import spconv as driving

SPARSE_LIBRARIES = {"spconv": spconv, "mmcv": ops, "mx_driving": driving}


def unet(library):
    """Its second half runs on the keys of its first."""
    return library.SparseSequential(
        library.SubMConv3d(4, 4, 3, indice_key="fine"),
        library.SparseConv3d(4, 4, 3, 2, 1, indice_key="down"),
        library.SubMConv3d(4, 4, 3, indice_key="coarse"),
        library.SubMConv3d(4, 4, 3, indice_key="coarse"),
        library.SparseInverseConv3d(4, 4, 3, indice_key="down"),
        library.SubMConv3d(4, 4, 3, indice_key="fine"),
    )


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.unet, self.norm = unet(spconv), ops.SyncBatchNorm(4)

    def forward(self, features, indices):
        x = self.unet(sparse_tensor(spconv, features, indices))
        return x.dense(), self.norm(x.features)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = ops.ModulatedDeformConv2dPack(4, 4, 3, padding=1)
        self.pool, self.classify = ops.RoIAlign(2), nn.Linear(16, 3)
        self.loss = ops.SigmoidFocalLoss(2.0, 0.25, reduction="none")

    def forward(self, image, boxes):
        scores = self.classify(self.pool(self.conv(image), boxes).flatten(1))
        kept = ops.nms(boxes[:, 1:], scores[:, 0].detach(), 0.5)[1]
        return self.loss(scores[kept], kept % 4)


def _transformer(device=None):
    return nn.Sequential(
        te.LayerNormLinear(8, 8, bias=False, parameters_split=("q", "k"), device=device),
        te.LayerNormMLP(8, 12, activation="swiglu", device=device),
        te.ops.Linear(8, 6, device=device),
    )


NETWORKS = {
    "sparse": Example(Backbone, sites),
    "detection": Example(Head, lambda n: (maps(2), rois(n))),
    "attention": EXAMPLES["mmcv.MultiScaleDeformableAttention"],
    **{
        f"transformer-{name}": Example(_transformer, lambda n: [floats(n, 8)], recipe=recipe)
        for name, recipe in {"plain": None, **RECIPES}.items()
    },
}
ALL = EXAMPLES | NETWORKS


def flow_scheduler():
    from compat.scheduler import FlowMatchSDEDiscreteScheduler

    scheduler = FlowMatchSDEDiscreteScheduler()
    scheduler.set_timesteps(3)
    return scheduler


def sample(scheduler, model, latents):
    with torch.no_grad(), scheduler.record() as recording:
        scheduler.set_timesteps(3)
        for timestep in scheduler.timesteps:
            latents = scheduler.step(model(latents), timestep, latents).prev_sample
    return recording.rollout()
