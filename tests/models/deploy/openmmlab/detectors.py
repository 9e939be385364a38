"""mmdet's detectors, and wrappers that take them from one image to tensors of detections.

mmdet's own `predict` branches in Python on how many boxes it has found, which no exporter can
follow. The wrappers run the same layers, and leave out those branches.
"""

from pathlib import Path

import mmdet
import torch
from mmcv.ops import batched_nms
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope
from torch import nn

CONFIGS = Path(mmdet.__file__).parent / ".mim/configs"
MASK_RCNN = "dcnv2/mask-rcnn_r50-mdconv-c3-c5_fpn_1x_coco.py"
DEFORMABLE_DETR = "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py"


def config_of(name, changes):
    config = Config.fromfile(CONFIGS / name)
    config.merge_from_dict({f"model.{key}": value for key, value in changes.items()})
    config.model.backbone.init_cfg = None
    return config


def built(config):
    """Return the detector, with offsets that move its samples, where a new one has zeros."""
    init_default_scope("mmdet")
    model = MODELS.build(config.model).eval()
    for name, layer in model.named_modules():
        if name.endswith(("conv_offset", "sampling_offsets", "attention_weights")):
            nn.init.normal_(layer.weight, std=0.05)
    if hasattr(model, "level_embed"):  # mmdet leaves its memory as it finds it.
        nn.init.normal_(model.level_embed)
    return model


def samples_for(image):
    size = tuple(image.shape[2:])
    sizes = dict.fromkeys(("img_shape", "ori_shape", "batch_input_shape"), size)
    return [DetDataSample(metainfo={**sizes, "scale_factor": (1.0, 1.0)})]


def inside(image, boxes):
    corner = torch.stack([torch.full((), image.shape[axis]) for axis in (3, 2, 3, 2)])
    return torch.minimum(boxes.clamp(min=0), corner.float())


class DeformableDetr(nn.Module):
    """Gives the boxes, scores and labels of the best detections that score over `least`."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image, least):
        head = self.model.bbox_head
        if torch.compiler.is_compiling():
            by_layer = self.layer_by_layer(image)
        else:
            by_layer = self.model(image, samples_for(image))
        logits, boxes = (each[-1, 0] for each in by_layer)
        scores, places = logits.sigmoid().flatten().topk(self.model.test_cfg.max_per_img)
        corner = inside(image, torch.full((4,), torch.inf))
        boxes = inside(image, bbox_cxcywh_to_xyxy(boxes[places // head.num_classes]) * corner)
        rows = (scores > least).nonzero()[:, 0]
        return boxes[rows], scores[rows], places[rows] % head.num_classes

    def layer_by_layer(self, image):
        """mmdet's `forward` reads the levels' sizes from a tensor, which `dynamo=True` refuses."""
        model, levels, sizes = self.model, [], []
        for x, embedding in zip(model.extract_feat(image), model.level_embed, strict=True):
            height, width = x.shape[2:]
            down, across = ((torch.arange(side) + 0.5) / side for side in (height, width))
            centres = torch.stack(torch.broadcast_tensors(across, down[:, None]))[None]
            position = model.positional_encoding(None, input=x) + embedding[:, None, None]
            levels.append([each.flatten(2).transpose(1, 2) for each in (x, position, centres)])
            sizes += [torch.full((), height), torch.full((), width)]
        memory, position, centres = (torch.cat(each, 1) for each in zip(*levels, strict=True))
        layout = {"spatial_shapes": torch.stack(sizes).view(-1, 2), "level_start_index": None}
        for layer in model.encoder.layers:
            memory = layer(memory, position, None, reference_points=centres[:, :, None], **layout)
        whole = {"memory_mask": None, "valid_ratios": torch.ones(1, len(levels), 2)}
        queries, _ = model.pre_decoder(memory, None, layout["spatial_shapes"])
        return model.bbox_head(**model.forward_decoder(**queries, **whole, **layout))


class MaskRcnn(nn.Module):
    """Gives the boxes, scores, labels and unpasted masks of the detections over `least`."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image, least):
        maps = self.model.extract_feat(image)
        boxes, scores, labels = self.classify(image, maps, self.propose(image, maps), least)
        head = self.model.roi_head
        masks = head.mask_head(self.pool(head.mask_roi_extractor, maps, boxes))
        own = labels[:, None, None, None].expand(-1, 1, *masks.shape[2:])
        return boxes, scores, labels, masks.gather(1, own)[:, 0].sigmoid()

    def propose(self, image, maps):
        head, settings = self.model.rpn_head, self.model.test_cfg.rpn
        anchors = head.prior_generator.grid_priors([x.shape[2:] for x in maps], device=image.device)
        found = []
        for level, (logits, moves) in enumerate(zip(*head(maps), strict=True)):
            scores = logits[0].permute(1, 2, 0).reshape(-1).sigmoid()
            best = scores.argsort(descending=True)[: settings.nms_pre]
            moves = moves[0].permute(1, 2, 0).reshape(-1, 4)
            boxes = head.bbox_coder.decode(anchors[level][best], moves[best])
            found.append((inside(image, boxes), scores[best], torch.full_like(best, level)))
        boxes, scores, levels = map(torch.cat, zip(*found, strict=True))
        rows = (boxes[:, 2:] - boxes[:, :2] > settings.min_bbox_size).all(1).nonzero()[:, 0]
        options = {**settings.nms, "max_num": settings.max_per_img}
        return batched_nms(boxes[rows], scores[rows], levels[rows], options)[0][:, :4]

    def classify(self, image, maps, proposals, least):
        head, settings = self.model.roi_head, self.model.test_cfg.rcnn
        if torch.compiler.is_compiling():
            torch._check(proposals.shape[0] > 0)  # mmdet's coder asks.
        logits, moves = head.bbox_head(self.pool(head.bbox_roi_extractor, maps, proposals))
        classes = head.bbox_head.num_classes
        boxes = head.bbox_head.bbox_coder.decode(proposals, moves).reshape(-1, 4)
        scores = logits.softmax(1)[:, :classes].reshape(-1)
        rows = (scores > least).nonzero()[:, 0]
        labels, options = rows % classes, {**settings.nms, "max_num": settings.max_per_img}
        found, kept = batched_nms(inside(image, boxes[rows]), scores[rows], labels, options)
        return found[:, :4], found[:, 4], labels[kept]

    def pool(self, extractor, maps, boxes):
        rois = nn.functional.pad(boxes, (1, 0))
        levels = extractor.map_roi_levels(rois, extractor.num_inputs)
        rows = [(levels == level).nonzero()[:, 0] for level in range(extractor.num_inputs)]
        layers = zip(extractor.roi_layers, maps, rows, strict=False)
        pooled = torch.cat([layer(x, rois[own]) for layer, x, own in layers])
        places = torch.cat(rows)
        count = torch.arange(places.shape[0])
        return pooled.index_select(0, torch.zeros_like(levels).index_put([places], count))
