import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from compat._ops.boxes import centre_targets
from compat.mx_driving import (
    npu_assign_target_of_single_head,
    npu_draw_gaussian_to_heatmap,
    npu_gaussian,
)

STRIDE, OVERLAP, VOXEL, ORIGIN, SIZE = 2, 0.1, [0.25, 0.5, 9], [-4, -3, 9], [17, 9]
GRID = STRIDE, OVERLAP, 1, *VOXEL[:2], *ORIGIN[:2], *SIZE


def radius_of(w, h):
    roots = [
        np.roots([1, -(w + h), w * h * (1 - OVERLAP) / (1 + OVERLAP)]).max(),
        np.roots([4, -2 * (w + h), w * h * (1 - OVERLAP)]).max() * 4,
        np.roots([4 * OVERLAP, 2 * OVERLAP * (w + h), w * h * (OVERLAP - 1)]).max() * 4 * OVERLAP,
    ]
    return max(1, int(min(roots)))


def one_box_at_a_time(boxes, ids, log, flip, most):
    heat, rows = torch.zeros(3, SIZE[1], SIZE[0]), torch.zeros(most, boxes.shape[1] + 1)
    places, mask = torch.zeros(most).long(), torch.zeros(most).byte()
    for k, (x, y, z, dx, dy, dz, yaw, *rest) in enumerate(boxes[:most].tolist()):
        u, v = (x + 4) / 0.5, y + 3
        if not (dx > 0 and dy > 0 and -1 < u < SIZE[0] and -1 < v < SIZE[1]):
            continue
        i, j, r = int(u), int(v), radius_of(dx / 0.5, dy)
        sizes = [math.log(each) if log else each for each in (dx, dy, dz)]
        turn = [math.sin(yaw), math.cos(yaw)][:: -1 if flip else 1]
        rows[k] = torch.tensor([u - i, v - j, z, *sizes, *turn, *rest])
        places[k], mask[k] = j * SIZE[0] + i, 1
        for b, a in np.ndindex(SIZE[1], SIZE[0]):
            if 1 <= ids[k] <= 3 and max(abs(a - i), abs(b - j)) <= r:
                bell = math.exp(-18 * ((a - i) ** 2 + (b - j) ** 2) / (2 * r + 1) ** 2)
                heat[ids[k] - 1, b, a] = max(heat[ids[k] - 1, b, a], bell)
    return heat, rows, places, mask


@pytest.mark.parametrize(
    ("count", "columns", "log", "flip", "most"),
    [(23, 9, True, False, 30), (23, 7, False, True, 11), (0, 9, True, True, 0)],
)
def test_targets(monkeypatch, count, columns, log, flip, most):
    monkeypatch.setattr(centre_targets, "_PIXELS_AT_ONCE", 1000)
    boxes, ids = torch.randn(count, columns) * 3, torch.randint(5, (count,))
    boxes[:, 3:6] = boxes[:, 3:6].abs() * 2
    boxes[1:2, 0], boxes[2:3, 3], boxes[3:4, 1] = -4.2, -1, torch.nan
    results = npu_assign_target_of_single_head(
        boxes, ids, 3, STRIDE, OVERLAP, 1, VOXEL, ORIGIN, torch.tensor(SIZE), log, True, flip, most
    )
    assert_close(results, one_box_at_a_time(boxes, ids, log, flip, most))

    centres, radii, mask, places, rows = npu_gaussian(boxes, *GRID, log, True, flip, most)
    assert centres.dtype == radii.dtype == torch.int32
    heat = npu_draw_gaussian_to_heatmap(mask, ids, centres.T, radii, *SIZE, 3)
    assert_close((heat, rows, places, mask), results)


def test_bad_input():
    with pytest.raises(ValueError, match="at least 7 columns"):
        npu_gaussian(torch.ones(2, 6), *GRID)
    three = torch.ones(3).int()
    with pytest.raises(ValueError, match="center_int"):
        npu_draw_gaussian_to_heatmap(three, three, torch.ones(3, 2).int(), three, 4, 4, 1)
    with pytest.raises(ValueError, match="cur_class_id has 2 entries"):
        npu_draw_gaussian_to_heatmap(three, three[:2], torch.ones(2, 3).int(), three, 4, 4, 1)
