import numpy as np
import pytest
import torch

from compat._ops.points import cylinders
from compat.mx_driving import cylinder_query


@pytest.mark.parametrize(
    ("points", "centres", "count"), [(41, 9, 4), (3, 2, 5), (0, 2, 2), (4, 0, 2)]
)
def test_against_a_loop(monkeypatch, points, centres, count):
    monkeypatch.setattr(cylinders, "_PAIRS_AT_ONCE", 200)
    xyz, middles = torch.randn(2, points, 3), torch.randn(2, centres, 3)
    turns = torch.linalg.qr(torch.randn(2, centres, 3, 3)).Q
    expected = torch.zeros(2, centres, count).int()
    for place in np.ndindex(2, centres):
        offsets, axis = xyz[place[0]] - middles[place], turns[place][:, 0]
        along, away = offsets @ axis, offsets.cross(axis[None], dim=1).norm(dim=1)
        found = ((along > -0.4) & (along < 1.1) & (away < 0.9)).nonzero()[:, 0].tolist() or [0]
        expected[place] = torch.tensor((found + found[:1] * count)[:count])
    for rot in (turns, turns.flatten(2)):
        rows = cylinder_query(0.9, -0.4, 1.1, count, middles, xyz, rot)
        torch.testing.assert_close(rows, expected)
