"""The NumPy arrays, old keywords and configs that mmcv's NMS takes."""

import pytest
import torch

from compat.mmcv.ops.nms import batched_nms, nms, soft_nms

from ...ops.boxes.helpers import scene

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.oracle("numpy")
def test_numpy_in_and_out_and_the_old_keyword():
    boxes, scores, labels = scene(20)
    for function in (nms, soft_nms):
        with pytest.deprecated_call():
            dets, keep = function(boxes.numpy()[::-1], scores.numpy()[::-1], iou_thr=0.3)
        assert not isinstance(dets, torch.Tensor)
        assert keep.tolist() == function(boxes.flip(0), scores.flip(0), 0.3)[1].tolist()
    with pytest.deprecated_call():
        assert len(batched_nms(boxes, scores, labels, {"iou_thr": 0.3, "max_num": 2})[1]) == 2


def test_no_config_only_sorts_and_gradients_reach_the_kept_rows():
    boxes, scores = torch.rand(3, 4).requires_grad_(), torch.tensor([0.1, 0.3, 0.3])
    dets, keep = batched_nms(boxes, scores, torch.zeros(3), None)
    assert keep.tolist() == [1, 2, 0]
    dets[0].sum().backward()
    assert boxes.grad.sum(1).tolist() == [0, 4, 0]


def test_bad_options_are_named():
    boxes, scores, labels = scene(3)
    with pytest.raises(ValueError, match="method"):
        soft_nms(boxes, scores, method="cubic")
    with pytest.raises(ValueError, match="sigma"):
        soft_nms(boxes, scores, method="gaussian", sigma=0)
    with pytest.raises(ValueError, match="idxs"):
        batched_nms(boxes, scores, labels[1:], {"iou_threshold": 0.5})
    with pytest.raises(ValueError, match="type"):
        batched_nms(boxes, scores, labels, {"type": "fast_nms"})
