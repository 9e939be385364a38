"""Exports mmdet3d's SECOND, PointPillars or CenterPoint to ONNX, from points to boxes.

    python examples/export_lidar.py CONFIG --checkpoint FILE --output detector.onnx

The voxels, the network and the coders are mmdet3d's own. Its last step is written again here,
because it branches in Python on the number of boxes, which no exporter can follow.
"""

import argparse
import copy
import math

import torch

import compat

compat.install()

from mmcv.ops import nms_rotated  # noqa: E402
from mmdet3d.models import CenterPoint  # noqa: E402
from mmdet3d.structures import limit_period  # noqa: E402
from mmengine import Config, init_default_scope  # noqa: E402
from mmengine.registry import MODELS  # noqa: E402
from mmengine.runner import load_checkpoint  # noqa: E402

FROM_ABOVE = [0, 1, 3, 4, 6]  # The columns of a box's x, y, length, width and heading.

# mmdet3d's coder has a `&=`, which the exporter of `dynamo=False` does not know.
torch.onnx.register_custom_op_symbolic("aten::__iand_", lambda g, a, b: g.op("And", a, b), 18)


class Detector(torch.nn.Module):
    """Takes one cloud `[points, columns]`, and gives its boxes, their scores and their labels."""

    def __init__(self, model, sample):
        super().__init__()
        self.model = model.eval()
        if not isinstance(model, CenterPoint):
            (level,) = self.maps(sample)
            (anchors,) = model.bbox_head.prior_generator.grid_anchors([level.shape[2:]], "cpu")
            self.register_buffer("anchors", anchors)

    def maps(self, points):
        model = self.model
        voxels = model.data_preprocessor.voxelize([points], None)
        cells = voxels["coors"]
        if isinstance(model, CenterPoint):
            features = model.pts_voxel_encoder(voxels["voxels"], voxels["num_points"], cells)
            return model.pts_neck(model.pts_backbone(model.pts_middle_encoder(features, cells, 1)))
        features = model.voxel_encoder(voxels["voxels"], voxels["num_points"], cells)
        return model.neck(model.backbone(model.middle_encoder(features, cells, 1)))

    def forward(self, points):
        if isinstance(self.model, CenterPoint):
            return boxes_from_centres(self.model.pts_bbox_head, self.maps(points))
        return boxes_from_anchors(self.model.bbox_head, self.maps(points), self.anchors)


def boxes_from_anchors(head, maps, anchors):
    """Return what an `Anchor3DHead` predicts from one level."""
    settings = head.test_cfg
    if not settings.use_rotate_nms:
        raise ValueError("this example needs use_rotate_nms=True")
    logits, offsets, directions = (level[0].permute(1, 2, 0) for (level,) in head(maps))
    scores = logits.reshape(-1, head.num_classes).sigmoid()
    best = scores.amax(1).topk(settings.nms_pre).indices
    offsets, anchors = (x.reshape(-1, head.box_code_size)[best] for x in (offsets, anchors))
    boxes, scores = head.bbox_coder.decode(anchors, offsets), scores[best]
    half_turns = directions.reshape(-1, 2)[best].argmax(1)
    heading = limit_period(boxes[:, 6] - head.dir_offset, head.dir_limit_offset, math.pi)
    heading = heading + head.dir_offset + math.pi * half_turns
    boxes = torch.cat([boxes[:, :6], heading[:, None], boxes[:, 7:]], 1)

    found = []
    for label, chances in enumerate(scores.unbind(1)):
        kept = suppress(boxes, chances, chances > settings.score_thr, settings.nms_thr)
        found.append((boxes[kept], chances[kept], torch.full_like(kept, label)))
    boxes, scores, labels = map(torch.cat, zip(*found, strict=True))
    kept = scores.argsort(descending=True)[: settings.max_num]
    return boxes[kept], scores[kept], labels[kept]


def boxes_from_centres(head, maps):
    """Return what a `CenterHead` predicts, task after task."""
    settings, found = head.test_cfg, []
    if settings.nms_type != "rotate":
        raise ValueError("this example needs nms_type='rotate'")
    for task, (output,) in enumerate(head(maps)):
        # The coder changes itself as it decodes.
        (decoded,) = copy.copy(head.bbox_coder).decode(
            output["heatmap"].sigmoid(),
            *output["rot"].split(1, 1),
            output["height"],
            output["dim"].exp() if head.norm_bbox else output["dim"],
            output.get("vel"),
            reg=output["reg"],
        )
        boxes, scores = decoded["bboxes"], decoded["scores"]
        kept = suppress(boxes, scores, scores >= settings.score_threshold, settings.nms_thr)
        kept = kept[: settings.post_max_size]
        labels = decoded["labels"][kept].long() + sum(head.num_classes[:task])
        found.append((boxes[kept], scores[kept], labels))
    boxes, scores, labels = map(torch.cat, zip(*found, strict=True))
    bottom = boxes[:, 2:3] - boxes[:, 5:6] / 2
    return torch.cat([boxes[:, :2], bottom, boxes[:, 3:]], 1), scores, labels


def suppress(boxes, scores, is_likely, threshold):
    """Return the rows of the likely boxes that no better one overlaps, best first."""
    rows = is_likely.nonzero()[:, 0]
    return rows[nms_rotated(boxes[rows][:, FROM_ABOVE], scores[rows], threshold)[1]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("config", help="one of mmdet3d's configs")
    parser.add_argument("--checkpoint", help="its weights; without it they are random")
    parser.add_argument("--output", default="detector.onnx")
    arguments = parser.parse_args()

    init_default_scope("mmdet3d")
    config = Config.fromfile(arguments.config)
    model = MODELS.build(config.model)
    if arguments.checkpoint:
        load_checkpoint(model, arguments.checkpoint, map_location="cpu")
    columns = config.test_pipeline[0].use_dim
    sample = torch.rand(1000, columns if isinstance(columns, int) else len(columns))
    torch.onnx.export(
        Detector(model, sample).eval(),
        (sample,),
        arguments.output,
        input_names=["points"],
        output_names=["boxes", "scores", "labels"],
        dynamic_shapes=[{0: "points"}],
        opset_version=18,
        dynamo=True,
        optimize=False,  # It is slow on a graph of this size, and a runtime does the same work.
    )


if __name__ == "__main__":
    main()
