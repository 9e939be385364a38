import pytest
import torch
from torch.testing import assert_close

from compat.mx_driving import npu_rotated_iou, npu_rotated_overlaps


@pytest.mark.oracle("shapely")
@pytest.mark.parametrize("by_corners", [False, True])
def test_against_polygons(by_corners):
    from shapely import affinity, box

    def shape(x, y, w, h, degrees):
        return affinity.rotate(box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), degrees)

    sets = (torch.rand(2, 2, 3, 5) + 0.3) * torch.tensor([-2, 2, 5, 2, 200])
    first, second = ([[shape(*row) for row in each] for each in boxes] for boxes in sets.tolist())
    pairs = zip(first, second, strict=True)
    shared = torch.tensor([[[(a & b).area for b in two] for a in one] for one, two in pairs])
    own, other = sets[..., 2:4].prod(-1)
    if by_corners:
        centres, sides, angles = sets.split(2, -1)
        sets = torch.cat([centres - sides / 2, centres + sides / 2, angles], -1)
    iou = shared / (own[..., None] + other[:, None] - shared)
    assert_close(npu_rotated_overlaps(*sets, by_corners), shared)
    assert_close(npu_rotated_iou(*sets, by_corners), iou)
    assert_close(npu_rotated_iou(*sets, by_corners, 1), shared / own[..., None])
    assert_close(npu_rotated_iou(*sets, by_corners, 0, False), iou.diagonal(dim1=1, dim2=2))
    assert npu_rotated_iou(sets[0, :, :0], sets[1]).shape == (2, 0, 3)
