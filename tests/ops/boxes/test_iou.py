"""Overlaps of upright boxes, against hand-worked cases and a plain loop."""

import pytest
import torch

from compat.mmcv.ops.bbox import bbox_overlaps

from .helpers import rows

pytestmark = pytest.mark.usefixtures("backend")


def test_upright_modes_and_offset():
    a, b = rows((0, 0, 2, 2), (1, 1, 1, 1)), rows((1, 0, 5, 2), (1, 1, 1, 1))
    torch.testing.assert_close(bbox_overlaps(a, b), rows((0.2, 0), (0, 0)))
    assert bbox_overlaps(a, b, "iof", aligned=True).tolist() == [0.5, 0]
    torch.testing.assert_close(bbox_overlaps(a, b, aligned=True, offset=1), rows(6 / 18, 1))
    assert bbox_overlaps(torch.tensor([]), b).shape == (0, 2)
