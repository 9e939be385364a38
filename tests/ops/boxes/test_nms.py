"""Every kind of NMS against plain loops, and on the inputs that mmcv gets wrong."""

import math

import pytest
import torch

from compat.backends.portable import _host
from compat.backends.portable.boxes import _sweep
from compat.backends.reference.boxes import nms as kernels
from compat.mmcv.ops.iou3d import nms3d, nms3d_normal, nms_bev, nms_normal_bev
from compat.mmcv.ops.nms import batched_nms, nms, nms_match, nms_quadri, nms_rotated, soft_nms

from .helpers import scene

pytestmark = pytest.mark.usefixtures("backend")


KINDS = [(nms, 4), (soft_nms, 4), (nms_rotated, 5), (nms_quadri, 8)]


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(kernels, "_BLOCK", 32)
    monkeypatch.setattr(kernels, "_STRIP", 24)
    monkeypatch.setattr(_host, "why_no_compiled_kernels", lambda: "no compiler")
    monkeypatch.setattr(_sweep, "_ON_A_CPU", _sweep._Budget(strip_pairs=900, round_pairs=2500))
    monkeypatch.setattr(_sweep, "_BLOCK_ROWS", 5)
    monkeypatch.setattr(_sweep, "clips_at_once", lambda device: 100)


def as_rotated(boxes):
    """The same boxes, described with a quarter turn."""
    low, high = boxes[:, :2], boxes[:, 2:]
    return torch.cat([(low + high) / 2, (high - low).flip(1), 0 * low[:, :1] + math.pi / 2], 1)


def as_corners(boxes):
    return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]


def iou(a, b, offset):
    sides = [max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i]) + offset) for i in (0, 1)]
    areas = [(box[2] - box[0] + offset) * (box[3] - box[1] + offset) for box in (a, b)]
    return math.prod(sides) / (sum(areas) - math.prod(sides))


def one_by_one(boxes, scores, labels, decay, min_score=1e-9, offset=0):
    """The kept rows with their scores, and the rows that each one removes."""
    boxes, labels = boxes.tolist(), [0] * len(boxes) if labels is None else labels.tolist()
    waiting = {row: score for row, score in enumerate(scores.tolist()) if score >= min_score}
    kept, groups = {}, []
    while waiting:
        ranked = sorted(waiting, key=lambda row: (-waiting[row], row))
        best = ranked[0]
        kept[best] = waiting.pop(best)
        for row in waiting:
            if labels[row] == labels[best]:
                waiting[row] *= decay(iou(boxes[best], boxes[row], offset))
        waiting = {row: score for row, score in waiting.items() if score >= min_score}
        groups.append([row for row in ranked if row not in waiting])
    return kept, groups


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("agnostic", [False, True])
@pytest.mark.parametrize(
    ("kind", "convert"),
    [
        ("nms", torch.clone),
        pytest.param("nms_rotated", as_rotated, marks=pytest.mark.verifies("nms_rotated")),
        pytest.param("nms_quadri", as_corners, marks=pytest.mark.verifies("nms_quadri")),
        (nms, torch.clone),
    ],
)
def test_hard_suppression(kind, convert, agnostic):
    boxes, scores, labels = scene()
    kept, _ = one_by_one(boxes, scores, None if agnostic else labels, lambda iou: iou <= 0.3)
    config = {"type": kind, "iou_threshold": 0.3, "split_thr": 10, "class_agnostic": agnostic}
    dets, keep = batched_nms(convert(boxes), scores, labels, config)
    assert keep.tolist() == list(kept)
    assert torch.equal(dets, torch.cat([convert(boxes), scores[:, None]], 1)[keep])
    assert len(config) == 4


@pytest.mark.verifies("nms", "nms_match")
@pytest.mark.usefixtures("_small_blocks")
def test_offset_limits_and_groups():
    boxes, scores, _ = scene()
    kept, _ = one_by_one(boxes, scores, None, lambda iou: iou <= 0.01, 0.31, offset=1)
    assert nms(boxes, scores, 0.01, 1, score_threshold=0.3)[1].tolist() == list(kept)
    assert nms(boxes, scores, 0.01, 1, max_num=3)[1].tolist() == list(kept)[:3]
    _, groups = one_by_one(boxes, scores, None, lambda iou: iou < 0.3)
    found = nms_match(torch.cat([boxes, scores[:, None]], 1), 0.3)
    assert [group.tolist() for group in found] == groups


@pytest.mark.verifies("soft_nms")
@pytest.mark.parametrize("lowest", [0, -0.5])
@pytest.mark.parametrize(
    ("method", "decay"),
    [
        ("naive", lambda iou: iou < 0.3),
        ("linear", lambda iou: 1 if iou < 0.3 else 1 - iou),
        ("gaussian", lambda iou: math.exp(-iou * iou / 0.5)),
    ],
)
def test_soft_suppression(method, decay, lowest):
    boxes, scores, labels = scene(90)
    scores, floor = scores + lowest, lowest + 0.05
    kept, _ = one_by_one(boxes, scores, labels, decay, floor)
    config = {"type": "soft_nms", "method": method, "min_score": floor}
    dets, keep = batched_nms(boxes, scores, labels, config)
    assert dict(zip(keep.tolist(), dets[:, 4].tolist(), strict=True)) == pytest.approx(kept)
    assert (dets[:, 4].diff() <= 0).all()


def test_a_chain_in_which_each_box_frees_the_next_but_one():
    left = torch.arange(700.0)
    boxes = torch.stack([left, 0 * left, left + 2, 0 * left + 1], 1)
    assert nms(boxes, -left, 0.3)[1].tolist() == list(range(0, 700, 2))


def test_views_from_above():
    boxes = torch.tensor([[0, 0, 0, 8, 1, 1, 0], [0, 0, 0, 8, 1, 1, 1.5], [0, 0, 9, 8, 1, 1, 0]])
    scores = torch.tensor([0.5, 0.6, 0.7])
    assert nms3d(boxes, scores, 0.5).tolist() == [2, 1]
    assert nms3d_normal(boxes, scores, 0.5).tolist() == [2]
    flat = boxes[:, [0, 1, 3, 4, 6]]
    with pytest.deprecated_call():
        assert nms_bev(flat, scores, 0.5).tolist() == [2, 1]
    with pytest.deprecated_call():
        assert nms_bev(flat, scores, 0.5, pre_max_size=1).tolist() == [2]
    with pytest.deprecated_call():
        assert nms_normal_bev(flat, scores, 0.5).tolist() == [2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_of_equal_boxes_the_first_of_each_label_stays(dtype):
    boxes, scores = torch.tensor([[0, 0, 300, 300]] * 50, dtype=dtype), torch.ones(50, dtype=dtype)
    with torch.autocast("cpu"):
        dets, keep = nms(boxes, scores, 0.5)
    assert (keep.tolist(), dets.dtype) == ([0], dtype)
    labels = torch.arange(50) % 2
    assert nms_rotated(as_rotated(boxes), scores, 0.5, labels)[1].tolist() == [0, 1]
    assert nms_quadri(as_corners(boxes), scores, 0.5, labels)[1].tolist() == [0, 1]


def test_an_iou_at_the_threshold():
    boxes, scores = torch.tensor([[0, 0, 2, 2.0], [0, 0, 2, 1]]), torch.tensor([0.9, 0.8])
    assert len(nms(boxes, scores, 0.5)[1]) == 2
    assert len(soft_nms(boxes, scores, 0.5, method="naive")[1]) == 1
    assert len(nms_match(torch.cat([boxes, scores[:, None]], 1), 0.5)) == 1
    apart = torch.tensor([[0, 0, 2, 2, 0.0], [50, 50, 2, 2, 0], [2, 0, 2, 2, 0]])
    assert len(nms_rotated(apart, torch.ones(3), 0)[1]) == 3


def test_soft_nms_drops_even_the_best_and_leaves_its_input():
    boxes, scores = scene(3)[0].T.contiguous().T, torch.tensor([0.1, 0.2, 0.15])
    before = boxes.clone()
    assert soft_nms(boxes, scores, min_score=0.3)[0].shape == (0, 5)
    assert soft_nms(boxes, scores)[1][0] == 1
    assert torch.equal(boxes, before)


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(("function", "columns"), KINDS)
def test_empty_and_broken_boxes(function, columns):
    config = {"type": function.__name__, "iou_threshold": 0.3}
    dets, keep = batched_nms(torch.ones(0, columns), torch.ones(0), torch.ones(0), config)
    assert (dets.shape, keep.shape, keep.dtype) == ((0, columns + 1), (0,), torch.int64)

    boxes, scores, _ = scene(60)
    boxes = {4: torch.clone, 5: as_rotated, 8: as_corners}[columns](boxes)
    expected = function(boxes[3:], scores[3:], 0.3)[1] + 3
    boxes[0, 0], boxes[1], boxes[2, 1] = math.nan, math.inf, -math.inf
    scores[:3] = torch.tensor([0.01, math.nan, math.inf])
    keep = function(boxes, scores, 0.3)[1]
    assert keep[keep >= 3].tolist() == expected.tolist()


@pytest.mark.parametrize(("function", "columns"), [*KINDS, (nms3d, 7), (nms3d_normal, 7)])
def test_bad_tensors_are_named(function, columns):
    boxes, scores = torch.rand(3, columns), torch.rand(3)
    with pytest.raises(ValueError, match=r"(boxes|dets) must have shape"):
        function(boxes[:, 1:], scores, 0.5)
    with pytest.raises(TypeError, match=r"(boxes|dets) must have dtype"):
        function(boxes.long(), scores, 0.5)
    with pytest.raises(ValueError, match="scores must have shape"):
        function(boxes, scores[1:], 0.5)
    with pytest.raises(TypeError, match="iou_threshold"):
        function(boxes, scores, None)
