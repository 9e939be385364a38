"""mmcv's ops on whole maps and on polygons, exported from one sample and run on others."""

import torch

from compat.mmcv import ops
from compat.mmcv.ops.upfirdn2d import upsample2d

from .exporting import BOTH_IF_ASKED, Calls, assert_exports

CLOSE = {"rtol": 1e-4, "atol": 2e-5}


@BOTH_IF_ASKED
def test_maps(dynamo):
    layers = [
        ops.CARAFEPack(4, 2, 3, compressed_channels=2),
        ops.Correlation(2, 1, 2, 1, 1, 2),
        ops.PSAMask("distribute", 2),
        ops.SyncBatchNorm(4),
        *map(ops.CornerPool, ("top", "right")),
    ]

    def model(maps, points, boxes):
        carafe, correlation, *others = layers
        taps = torch.tensor([1.0, 3, 2])
        return [
            carafe(maps),
            correlation(maps, maps.flip(1)),
            [layer(maps) for layer in others],
            upsample2d(maps, taps),
            ops.filtered_lrelu(maps, taps, taps, taps.new_ones(4), 2, 2, 2),
            ops.tin_shift(maps.transpose(1, 2), (boxes[:, 0, 0, :2] - 2).int()),
            ops.point_sample(maps, points),
            ops.rotated_feature_align(maps, boxes, 0.5, 5),
            ops.border_align(maps, boxes[..., :4].flatten(1, 2), 2),
        ]

    def sample(batch, height, width, points):
        maps, boxes = torch.randn(batch, 4, height, width), torch.rand(batch, height, width, 5) * 5
        return [maps, torch.rand(batch, points, 2), boxes]

    samples = [sample(2, 6, 7, 3), sample(3, 9, 4, 8), sample(1, 2, 3, 0)]
    assert_exports(Calls(model, *layers).eval(), samples, dynamo, **CLOSE)


@BOTH_IF_ASKED
def test_polygons(dynamo):
    def model(sets, points):
        corners = ops.min_area_polygons(sets)
        # Several rectangles can have the least area, so only that is compared.
        sides = corners[:, 2:6] - corners[:, :4]
        area = (sides[:, 0] * sides[:, 3] - sides[:, 1] * sides[:, 2]).abs()
        return area, ops.points_in_polygons(points, sets[:, :8])

    samples = [[torch.randn(sets, 18), torch.randn(30 - sets, 2)] for sets in (3, 20, 0, 30)]
    samples[1][0][0], samples[1][0][1] = 1, torch.arange(18)
    assert_exports(model, samples, dynamo, **CLOSE)
