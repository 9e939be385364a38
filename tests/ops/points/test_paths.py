import cmath
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from compat.mx_driving import cal_anchors_heading, cartesian_to_frenet


@pytest.mark.parametrize("has_origin", [False, True])
def test_headings(has_origin):
    paths, origins = torch.randn(2, 3, 9, 2), torch.randn(2, 2) * has_origin
    paths[:, :, 4] = paths[:, :, 3]
    expected = torch.zeros(2, 3, 9)
    for sample, path in np.ndindex(2, 3):
        here, angle = origins[sample], 0
        for step, there in enumerate(paths[sample, path]):
            (dx, dy), here = (there - here).tolist(), there
            angle = expected[sample, path, step] = (
                math.atan2(dy, dx) if max(dx, dy) > 0.1 else angle
            )
    headings = cal_anchors_heading(paths.requires_grad_(), origins if has_origin else None)
    assert_close(headings, expected)
    assert torch.autograd.grad(headings.sum(), paths)[0].isfinite().all()
    assert cal_anchors_heading(paths[:, :, :0]).shape == (2, 3, 0)


@pytest.mark.parametrize("vertices", [2, 6])
def test_frenet_coordinates(vertices):
    points, lines = torch.randn(2, 3, 7, 2).double(), torch.randn(2, 3, vertices, 2).double()
    results = [torch.view_as_complex(each) for each in cartesian_to_frenet(points, lines)]
    for place in np.ndindex(2, 3, 7):
        point = complex(*points[place])
        line = [complex(*vertex) for vertex in lines[place[:2]]]
        k = min(range(vertices), key=lambda k: abs(point - line[k]))
        is_behind = k and ((point - line[k]) / (line[k - 1] - line[k])).real > 0
        k -= bool(is_behind or k == vertices - 1)
        turned = (point - line[k]) * cmath.rect(1, -cmath.phase(line[k + 1] - line[k]))
        before = sum(abs(line[j + 1] - line[j]) for j in range(k))
        expected = [line[k], line[k + 1], before + turned]
        assert [complex(each[place]) for each in results] == pytest.approx(expected)


def test_a_line_needs_a_segment():
    with pytest.raises(ValueError, match="at least 2 vertices"):
        cartesian_to_frenet(torch.ones(1, 3, 2), torch.ones(1, 1, 2))
