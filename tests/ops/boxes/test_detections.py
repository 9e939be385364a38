"""Worked cases. tests/backends/ascend/vendor_layer compares the layer with the vendor's own."""

import pytest
import torch

from compat.mx_driving import NmsRotatedDistModel

# Row 1 shares a third with row 0, row 2 lies inside it, row 3 is apart, and row 4 is out of range.
PLACES = [[0, 0, 4, 2], [2, 0, 4, 2], [-1, 0, 1, 1], [20, 0, 4, 2], [-60, 0, 4, 2]]
BOXES = torch.tensor([[x, y, 0, w, h, 1, 0.0] for x, y, w, h in PLACES])
SCORES, LABELS = torch.tensor([0.9, 0.8, 0.7, 0.1, 1]), torch.tensor([5, 2, 2, 3, 5])


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({}, [0, 3]),
        ({"nms_type": 0}, [0, 2, 3]),
        ({"nms_type": 0, "iou_threshold": 0.4}, [0, 1, 2, 3]),
        ({"nms_type": 1, "iou_threshold": 0.4}, [0, 2, 3]),
        ({"nms_type": 0, "iou_threshold": 0.6, "delete_small": 1}, [0, 1, 3]),
        ({"category": 1}, [1, 3, 0]),
        ({"class_ids": [5]}, [1, 2, 3, 0]),
        ({"category": 1, "task_type": 0, "max_num_output": 2}, [1, 3]),
        ({"class_confidences": [0, 0, 0, 0.2]}, [1]),
    ],
)
def test_the_rows_that_stay(settings, rows):
    boxes, scores, labels, queries = NmsRotatedDistModel(settings)(BOXES, SCORES, LABELS, BOXES * 2)
    expected = BOXES[rows], SCORES[rows], LABELS[rows].int(), BOXES[rows] * 2
    torch.testing.assert_close((boxes, scores, labels, queries), expected)


def test_a_batch_is_padded_and_counted():
    batch = BOXES.expand(2, 5, 7), torch.stack([SCORES, SCORES * 0]), LABELS.expand(2, 5)
    boxes, scores, labels, counts = NmsRotatedDistModel({"max_num_output": 3})(*batch)
    assert (boxes.shape, scores.shape) == ((2, 3, 7), (2, 3))
    assert labels.tolist() == [[5, 3, 0], [0, 0, 0]]
    assert counts.tolist() == [[2], [0]]
