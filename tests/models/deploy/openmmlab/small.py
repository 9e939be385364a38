"""The detectors with few and narrow layers, since an exporter's time goes by their number."""

from torch import nn

from .detectors import DEFORMABLE_DETR, MASK_RCNN, built, config_of

STAGES = [16, 32, 64, 128]


def _with_one_block_a_stage(model):
    """Only ResNets of 50 layers or more can hold deformable convolutions."""
    for name in model.backbone.res_layers:
        setattr(model.backbone, name, nn.Sequential(getattr(model.backbone, name)[0]))
    return model


def small_mask_rcnn():
    widths = """
        neck.out_channels rpn_head.in_channels rpn_head.feat_channels
        roi_head.bbox_roi_extractor.out_channels roi_head.mask_roi_extractor.out_channels
        roi_head.bbox_head.in_channels roi_head.bbox_head.fc_out_channels
        roi_head.mask_head.in_channels roi_head.mask_head.conv_out_channels
    """
    changes = {
        **dict.fromkeys(widths.split(), 8),
        "backbone.base_channels": 4,
        "backbone.stage_with_dcn": (False, True, False, False),
        "neck.in_channels": STAGES,
        "roi_head.bbox_head.num_classes": 3,
        "roi_head.mask_head.num_classes": 3,
        "roi_head.mask_head.num_convs": 1,
        "test_cfg.rpn.nms_pre": 40,
        "test_cfg.rpn.max_per_img": 30,
        "test_cfg.rcnn.score_thr": 0,
        "test_cfg.rcnn.max_per_img": 12,
    }
    return _with_one_block_a_stage(built(config_of(MASK_RCNN, changes)))


def small_deformable_detr():
    changes = {
        "backbone.base_channels": 4,
        "neck.in_channels": STAGES[1:],
        "encoder.num_layers": 1,
        "decoder.num_layers": 1,
        "num_queries": 20,
        "test_cfg.max_per_img": 7,
    }
    return _with_one_block_a_stage(built(config_of(DEFORMABLE_DETR, changes)))
