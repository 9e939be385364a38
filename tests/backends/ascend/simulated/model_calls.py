"""One call of each op, as a real model makes it.

`Inputs(device, shrink)` divides each call's long axes by `shrink`, so 1 gives the model's size.
Run as a script, this prints the rows of docs/plain-torch.md, for the ops named or for all.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from costs import measure

from compat._ops import all_ops
from compat._ops.fp8.quantize import E4M3, Quantized
from compat._ops.scatter.frustum_pool import Ranks
from compat._ops.voxels.voxelize import make_voxel_grid
from compat.backends._shared.experts.groups import Groups, Matrices
from compat.mmcv import ops

BF16 = torch.bfloat16


class Inputs:
    """Seeded inputs, which are drawn on the host and so are the same on every device."""

    def __init__(self, device, shrink=1):
        self.device, self.shrink = device, shrink
        self.generator = torch.Generator().manual_seed(0)

    def long(self, size):
        return max(1, size // self.shrink)

    def put(self, tensor):
        return tensor.to(self.device)

    def uniform(self, *shape):
        return torch.rand(shape, generator=self.generator)

    def fixed(self, *shape, dtype=torch.float32):
        return self.put((self.uniform(*shape) * 4 - 2).to(dtype))

    def learnt(self, *shape, dtype=torch.float32):
        return self.fixed(*shape, dtype=dtype).requires_grad_()

    def indices(self, end, *shape):
        return self.put(torch.randint(end, shape, generator=self.generator, dtype=torch.int32))

    def maps(self, batch, channels, height, width):
        return self.learnt(batch, self.long(channels), height, width)

    def boxes(self, count, height, width, side):
        """Upright boxes whose sides run from a quarter of `side` to `side`."""
        sides = (0.25 + 0.75 * self.uniform(count, 2)) * side
        corner = self.uniform(count, 2) * (torch.tensor([width, height]) - sides)
        return torch.cat([corner, corner + sides], 1)

    def on_two_images(self, boxes):
        return self.put(torch.cat([torch.arange(len(boxes))[:, None] % 2, boxes], 1))

    def rois(self, count, height, width, side):
        return self.on_two_images(self.boxes(self.long(count), height, width, side))

    def rotated_boxes(self, count, extent, side):
        low, high = self.boxes(count, extent, extent, side).chunk(2, 1)
        return torch.cat([(low + high) / 2, high - low, self.uniform(count, 1) * 3], 1)

    def rotated_rois(self, count, extent, side):
        return self.on_two_images(self.rotated_boxes(self.long(count), extent, side))

    def curves(self, count, height, width, side):
        left, top, right, bottom = self.boxes(self.long(count), height, width, side).unbind(1)
        xs = [left.lerp(right, step / 3) for step in range(4)]
        outline = [(x, top) for x in xs] + [(x, bottom) for x in reversed(xs)]
        return self.on_two_images(torch.stack([value for point in outline for value in point], 1))

    def quadrilaterals(self, count, extent, side):
        left, top, right, bottom = self.boxes(count, extent, extent, side).unbind(1)
        corners = torch.stack([left, top, right, top, right, bottom, left, bottom], 1)
        return self.put(corners + self.uniform(count, 8) * side / 16)

    def pointsets(self, count):
        centres = self.uniform(self.long(count), 1, 2) * 1024
        return self.put((centres + self.uniform(len(centres), 9, 2) * 64).flatten(1))

    def cloud(self, batch, points, extent=(8, 8, 3)):
        return self.put(self.uniform(batch, self.long(points), len(extent)) * torch.tensor(extent))

    def sweep(self, points, columns):
        """LiDAR points in KITTI's range, which crowd around the sensor."""
        rows = self.uniform(self.long(points), columns)
        reach, angle = 3 + 70 * rows[:, 0] ** 3, 3 * rows[:, 1] - 1.5
        rows[:, 0], rows[:, 1], rows[:, 2] = reach * angle.cos(), reach * angle.sin(), -rows[:, 2]
        return self.put(rows)

    def cars(self, batch, count):
        places = self.uniform(batch, count, 7) * torch.tensor([40, 40, 0, 1, 1, 1, 3])
        return self.put(places + torch.tensor([0, -20, -1.5, 3.5, 1.5, 1.5, 0]))

    def fp8(self, rows, columns):
        data = self.indices(120, self.long(rows), self.long(columns)).byte()
        return Quantized(data, self.put(torch.tensor(3.0)), E4M3)

    def text(self):
        """The mask of a page's 640 x 640 lines of text, and their kernels' labels."""
        side = max(64, self.long(640))
        y, x = torch.arange(side)[:, None], torch.arange(side)
        mask = (y % 64 < 40) & (x % 160 < 150)
        kernels = ((y % 64 - 20).abs() < 8) & ((x % 160 - 75).abs() < 63)
        return self.put(mask), self.put((kernels * (1 + y // 64 * 4 + x // 160)).int())


class Call(NamedTuple):
    model: str
    arguments: Callable[[Inputs], tuple]
    facade: Callable | None = None  # Where it, and not the op, decides the costs.
    backend: str | None = "portable"  # Forced, it takes even a call that it would pass on.


KITTI_VOXELS = make_voxel_grid([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1])
KITTI_PILLARS = make_voxel_grid([0.16, 0.16, 4], [0, -39.68, -3, 69.12, 39.68, 1])


def _room(make):
    xyz = make.cloud(1, 100_000)[0]
    return xyz, torch.tensor([len(xyz)]), 0.15, 1000


def _lists_of_a_room(make):
    lists = all_ops()["ball_lists"].function(*_room(Inputs("cpu", make.shrink)))
    return make.indices(2, len(lists[1])), *map(make.put, lists), 50


def _two_rooms(make):
    clouds = make.cloud(2, 40_000), make.cloud(2, 10_000)
    counts = [torch.tensor([cloud.shape[1]] * 2) for cloud in clouds]
    return *(cloud.flatten(0, 1) for cloud in clouds), *counts, 16, 0.0, 0.3, True


def _pillar_features(make):
    cells = (make.sweep(120_000, 3) / 0.16).int()
    cells[:, 1] += 248
    cells[:, 2] = 0
    return make.learnt(len(cells), 64), cells, "max"


def _part_features(make):
    points = make.sweep(16_384, 3)
    return make.cars(1, 128)[0], points, make.learnt(len(points), 16), 14, 128, "max"


def _point_features(make):
    points = make.sweep(2 * 16_384, 3).view(2, -1, 3)
    return points, make.fixed(*points.shape[:2], 130), make.cars(2, make.long(128)), 512


def _text_kernels(make):
    mask, labels = make.text()
    return torch.stack([mask, labels > 0]), labels, 0, 40


def _text_embeddings(make):
    mask, labels = make.text()
    score, embedding = make.fixed(*mask.shape), make.fixed(*mask.shape, 4)
    return score, mask, embedding, labels, labels > 0, 41, 6.0


def _latents(make):
    x, noise = (make.fixed(8, make.long(16 * 128 * 128)) for _ in range(2))
    return x, make.learnt(*x.shape, dtype=BF16), noise, *make.fixed(3, 8), None


def _rotations(make):
    places = make.uniform(9, 8).argsort(0).view(1, 3, 3, 8) + 1
    return make.learnt(32, make.long(256), 1, 3, 3), make.put(places)


def _rectangles(make):
    first = make.quadrilaterals(make.long(2048), 1024, 128).view(1, -1, 4, 2)
    return (first + 9).requires_grad_(), first


def _matched_pointsets(make):
    points = make.pointsets(2048)
    return points, points[:, :2].repeat(1, 4) + make.put(
        torch.tensor([0, 0, 1, 0, 1, 1, 0, 1]) * 30
    )


def _stacked_clouds(make):
    points, centres = make.sweep(2 * 16_384, 3), make.sweep(2 * 2048, 3)
    counts = [make.put(torch.tensor([len(rows) // 2] * 2)) for rows in (points, centres)]
    return points, centres, *counts, 0.0, 0.8, 16


def _molecules(make):
    counts = 3 + torch.arange(make.long(1024)) % 27
    atoms = make.fixed(int(counts.sum()), 3) * 2
    return atoms, atoms, make.put(counts), make.put(counts), 5.0, 32


def _walks(make):
    rowptr, col = make.put(torch.arange(100_001) * 10), make.indices(100_000, 10**6).long()
    return rowptr, col, col[: make.long(1280)], make.put(make.uniform(make.long(1280), 20)), 1, 1


def _voxel_windows(make):
    xyz, centres = make.sweep(30_000, 3), make.sweep(2 * 128 * 216, 3)
    table = make.indices(100 * len(xyz), 2, 11, 400, 352) - 99 * len(xyz)
    cells = torch.stack([make.indices(size, len(centres)) for size in table.shape], 1)
    return xyz, centres, cells, table, (4, 4, 4), 0.8, 16


def _neighbour_lists(make):
    xyz, centres = make.sweep(30_000, 3), make.long(2 * 4096)
    starts, lengths = make.indices(50_000, centres), make.indices(300, centres)
    return xyz, make.fixed(centres, 27, 3), make.indices(len(xyz), 51_000), starts, lengths


def _vector_pool(make):
    points, centres = make.sweep(2 * 4096, 3), make.sweep(2 * 128 * 216, 3)
    counts = [make.put(torch.tensor([len(rows) // 2] * 2)) for rows in (points, centres)]
    return make.learnt(len(points), 30), points, centres, *counts, 0.8, 32, False, (3, 3, 3), True


def _roi_grid_rows(make):
    return make.indices(4096, make.long(128 * 216), 16)


def _frustum_runs(make):
    """The cells, starts and lengths of runs of 32 points."""
    runs = make.put(torch.arange(make.long(56_000), dtype=torch.int32))
    return 2 * runs, 32 * runs, torch.full_like(runs, 32)


def _frustum(make):
    """The weights, pixels and ranks of six cameras with 118 depths of 16 x 44."""
    pixels, depths = 6 * 16 * 44, make.long(6 * 118 * 16 * 44)
    ranks = [make.indices(end, make.long(360_000)) for end in (depths, pixels, 128 * 128)]
    return make.learnt(depths), make.learnt(pixels, 80), Ranks(*ranks)


def _sparse4d(m):
    shapes = torch.tensor([[(m.long(64 >> level), 176 >> level) for level in range(4)]] * 6)
    ends, views = shapes.prod(2).flatten().cumsum(0).view(6, 4), (1, m.long(900), 13, 6)
    tables = m.put(shapes), m.put(ends - shapes.prod(2))
    return m.learnt(1, int(ends.max()), 256), *tables, m.learnt(*views, 2), m.learnt(*views, 4, 8)


def _maptr(m):
    each = 6, m.long(7000), 4, 1, 15
    tables = m.put(torch.tensor([[15, 25]])), m.put(torch.tensor([0]))
    return m.learnt(6, 375, 4, 64), *tables, m.indices(25, *each, 2).long(), m.learnt(*each)


_DEEPSEEK, _OLMOE = (
    "DeepSeek-V3: 4,096 tokens, 8 of 256 experts",
    "OLMoE: 4,096 tokens, 8 of 64 experts",
)


def _gates(m):
    return m.learnt(m.long(4096), 256)


def _places(m):
    order = torch.randperm(m.long(4096) * 64, generator=m.generator, dtype=torch.int32)
    return m.put(order.view(-1, 64))


def _sorted_rows(m, features=2048):
    return m.fixed(m.long(32_768), features, dtype=BF16)


CALLS = {
    "voxel_query": Call("Voxel R-CNN: 16 of 9 x 9 x 9 voxels for 55,296 centres", _voxel_windows),
    "stacked_neighbours": Call(
        "PV-RCNN++: 2 x 16,384 points for 2,048 centres",
        lambda m: (*_stacked_clouds(m)[:4], 2.4, 1000, False),
    ),
    "three_nn_among": Call(
        "PV-RCNN++: 27 cells of 8,192 centres, in lists of up to 300", _neighbour_lists
    ),
    "vector_pool": Call("PV-RCNN++: 2 x 4,096 x 30 for 55,296 centres", _vector_pool),
    "group_rows": Call(
        "PV-RCNN: 27,648 groups of 16 from 4,096 x 128",
        lambda m: (m.fixed(4096, 128), _roi_grid_rows(m)),
    ),
    "ungroup_rows": Call(
        "PV-RCNN: the gradient of the same",
        lambda m: (m.fixed(m.long(128 * 216), 128, 16), _roi_grid_rows(m), 4096),
    ),
    "ranks_in_groups": Call(
        "DSVT: 60,000 pillars in 1,600 windows", lambda m: (m.indices(1600, m.long(60_000)).long(),)
    ),
    "bev_pool": Call(
        "BEVFusion: 1,792,000 x 80 into 360 x 360 cells",
        lambda m: (m.fixed(32 * m.long(56_000), 80), *_frustum_runs(m), 360 * 360),
    ),
    "bev_unpool": Call(
        "BEVFusion: the gradient of the same",
        lambda m: (m.fixed(360 * 360, 80), *_frustum_runs(m), 32 * m.long(56_000)),
    ),
    "frustum_pool": Call(
        "BEVDet: 360,000 points of 4,224 x 80 into 128 x 128 cells",
        lambda m: (*_frustum(m), 128 * 128),
    ),
    "frustum_unpool": Call(
        "BEVDet: the gradients of the same", lambda m: (m.fixed(128 * 128, 80), *_frustum(m))
    ),
    "voxel_pool": Call(
        "BEVDepth: 473,088 x 80 into 128 x 128 cells",
        lambda m: (m.learnt(m.long(473_088), 80), m.indices(20_000, m.long(473_088)), 128 * 128),
    ),
    "roi_align": Call(
        "Mask R-CNN: 1,024 RoIs on 2 x 256 x 200 x 336",
        lambda m: (m.maps(2, 256, 200, 336), m.rois(1024, 800, 1344, 112), 7, 0.25, 0, "avg", True),
    ),
    "simple_roi_align": Call(
        "PointRend: 256 RoIs of 14 x 14 on 2 x 256 x 200 x 336",
        lambda m: (m.maps(2, 256, 200, 336), m.rois(256, 800, 1344, 400), 14, 0.25, True),
    ),
    "roi_pool": Call(
        "Fast R-CNN: 256 RoIs on 2 x 512 x 38 x 63",
        lambda m: (m.maps(2, 512, 38, 63), m.rois(256, 600, 1000, 400), 7, 1 / 16),
    ),
    "prroi_pool": Call(
        "IoU-Net: 1,024 RoIs on 2 x 256 x 50 x 84",
        lambda m: (
            m.maps(2, 256, 50, 84),
            m.rois(1024, 800, 1344, 448).requires_grad_(),
            7,
            1 / 16,
        ),
    ),
    "deform_roi_pool": Call(
        "Faster R-CNN with DCN: 1,024 RoIs on 2 x 256 x 200 x 336",
        lambda m: (
            *(m.maps(2, 256, 200, 336), m.rois(1024, 800, 1344, 112)),
            *(m.learnt(m.long(1024), 2, 7, 7), 7, 0.25, 0, 0.1),
        ),
    ),
    "roi_align_rotated": Call(
        "Oriented R-CNN: 1,024 RoIs on 2 x 256 x 256 x 256",
        lambda m: (
            m.maps(2, 256, 256, 256),
            m.rotated_rois(1024, 1024, 112),
            7,
            0.25,
            2,
            True,
            True,
        ),
    ),
    "riroi_align_rotated": Call(
        "ReDet: 1,024 RoIs on 2 x 256 x 256 x 256",
        lambda m: (m.maps(2, 256, 256, 256), m.rotated_rois(1024, 1024, 112), 7, 0.25, 2, 8, True),
    ),
    "bezier_align": Call(
        "ABCNet: 128 curves of 8 x 32 on 2 x 256 x 200 x 336",
        lambda m: (m.maps(2, 256, 200, 336), m.curves(128, 800, 1344, 200), (8, 32), 0.25, 0, True),
    ),
    "rotated_feature_align": Call(
        "R3Det: 5 points on 2 x 256 x 128 x 128",
        lambda m: (
            m.maps(2, 256, m.long(128), 128),
            *(m.put(m.rotated_boxes(2 * m.long(128) * 128, 1024, 64)), 1 / 8, 5),
        ),
    ),
    "border_align": Call(
        "BorderDet: 11 samples a side on 2 x 512 x 100 x 168",
        lambda m: (
            m.maps(2, 512, 100, 168),
            *(m.put(m.boxes(2 * m.long(16_800), 100, 168, 24).view(2, -1, 4)), 10),
        ),
    ),
    "deform_conv": Call(
        "ResNet-50 with DCNv2: 2 x 128 x 100 x 168",
        lambda m: (
            *(m.maps(2, 128, m.long(100), 168), m.learnt(2, 18, m.long(100), 168)),
            *(m.learnt(2, 9, m.long(100), 168), m.maps(128, 128, 3, 3), None, 1, 1, 1, 1, 1),
        ),
    ),
    "masked_conv": Call(
        "Guided Anchoring: 1 x 256 x 100 x 168",
        lambda m: (
            *(m.maps(1, 256, 100, 168), m.fixed(1, 100, 168)),
            *(m.maps(80, 256, 1, 1), m.learnt(80), 0, 1, 1, 1),
        ),
    ),
    "carafe": Call(
        "FPN with CARAFE: 2 x 256 x 100 x 168, doubled",
        lambda m: (
            m.maps(2, 256, m.long(100), 168),
            m.learnt(2, 25, 2 * m.long(100), 336),
            5,
            1,
            2,
        ),
    ),
    "furthest_point_sample": Call(
        "VoteNet: 2,048 of 8 x 20,000 points", lambda m: (m.cloud(8, 20_000), m.long(2048))
    ),
    "furthest_point_sample_with_dist": Call(
        "3DSSD: 512 of 4 x 4,096 points",
        lambda m: (m.fixed(4, m.long(4096), m.long(4096)).abs(), m.long(512)),
    ),
    "ball_query": Call(
        "VoteNet: 64 of 8 x 20,000 points for 2,048 centres",
        lambda m: (m.cloud(8, 20_000), m.cloud(8, 2048), 0.0, 0.2, 64),
    ),
    "stacked_ball_query": Call(
        "PV-RCNN: 16 of 2 x 16,384 points for 2,048 centres", _stacked_clouds
    ),
    "ball_lists": Call("PointGroup: a room of 100,000 points", _room),
    "breadth_first_clusters": Call("PointGroup: the same room", _lists_of_a_room),
    "shell_query": Call("pointops: 16 of 2 x 40,000 points for 10,000 centres", _two_rooms),
    "stacked_knn": Call(
        "Point Transformer: 16 of 2 x 16,384 points for 2,048 centres",
        lambda m: (*_stacked_clouds(m)[:4], 16),
    ),
    "stacked_radius": Call("SchNet: 32 within 5 in 1,024 molecules of up to 29 atoms", _molecules),
    "stacked_furthest_point_sample": Call(
        "PV-RCNN++: 2,048 of 2 x 16,384 points",
        lambda m: [_stacked_clouds(m)[place] for place in (0, 2, 3)],
    ),
    "greedy_matching": Call(
        "Graclus: 100,000 nodes and 1,000,000 edges",
        lambda m: (*m.indices(100_000, 2, m.long(10**6)).long(), m.put(torch.arange(100_000))),
    ),
    "random_walks": Call(
        "DeepWalk: 1,280 walks of 20 steps among 100,000 nodes", _walks, backend=None
    ),
    "knn": Call(
        "PAConv: 32 of 8 x 4,096 points for 1,024 centres",
        lambda m: (m.cloud(8, 4096), m.cloud(8, 1024), 32),
    ),
    "three_nn": Call(
        "PointRCNN: 2 x 16,384 targets and 4,096 sources",
        lambda m: (m.cloud(2, 16_384), m.cloud(2, 4096)),
    ),
    "chamfer_distance": Call(
        "Oriented RepPoints: 20,000 pairs of outlines of 40 points",
        lambda m: (m.learnt(m.long(20_000), 40, 2), m.fixed(m.long(20_000), 40, 2)),
    ),
    "group_points": Call(
        "VoteNet: 1,024 groups of 32 from 8 x 128 x 2,048",
        lambda m: (m.learnt(8, m.long(128), 2048), m.indices(2048, 8, m.long(1024), 32)),
    ),
    "three_interpolate": Call(
        "PointRCNN: 16,384 targets from 2 x 256 x 4,096",
        lambda m: (
            m.learnt(2, m.long(256), 4096),
            *(m.indices(4096, 2, m.long(16_384), 3), m.fixed(2, m.long(16_384), 3)),
        ),
    ),
    "assign_score_withk": Call(
        "PAConv: 8 x 1,024 groups of 32, 16 kernels of 64 channels",
        lambda m: (
            m.learnt(8, m.long(1024), 32, 16),
            *(m.learnt(8, m.long(4096), 16, 64), m.learnt(8, m.long(4096), 16, 64)),
            m.indices(m.long(4096), 8, m.long(1024), 32),
        ),
    ),
    "points_in_boxes_all": Call(
        "VoteNet: 8 x 20,000 points and 256 boxes", lambda m: (m.cloud(8, 20_000), m.cars(8, 256))
    ),
    "points_in_boxes_part": Call(
        "PV-RCNN: 120,000 points and 128 boxes",
        lambda m: (m.sweep(120_000, 3)[None], m.cars(1, 128)),
    ),
    "roiaware_pool3d": Call("Part-A2: 128 boxes of 14³ voxels, 16,384 points", _part_features),
    "roipoint_pool3d": Call("PointRCNN: 2 x 128 boxes of 512 from 16,384 points", _point_features),
    "voxelize": Call(
        "SECOND: 120,000 points", lambda m: (m.sweep(120_000, 4), KITTI_VOXELS, 40_000, 5)
    ),
    "voxel_cells": Call(
        "dynamic PointPillars: 120,000 points", lambda m: (m.sweep(120_000, 4), KITTI_PILLARS)
    ),
    "dynamic_scatter": Call("dynamic PointPillars: the largest of 120,000 x 64", _pillar_features),
    "scatter_reduce": Call(
        "PillarNet: the largest of 120,000 x 64 in 15,000 pillars",
        lambda m: (m.learnt(120_000, 64), m.indices(15_000, 120_000), 0, None, None, "max"),
    ),
    "scatter_product": Call(
        "a graph network: 120,000 edges of 8 channels into 15,000 nodes",
        lambda m: (m.learnt(120_000, 8), m.indices(15_000, 120_000), 0, None, None),
    ),
    "segment_reduce": Call(
        "Point Transformer V3: the largest of 120,000 x 64 in 30,000 cells",
        lambda m: (m.learnt(120_000, 64), m.indices(120_001, 30_001).sort().values, None, "max"),
    ),
    "points_in_polygons": Call(
        "SASM: 21,824 points and 200 polygons",
        lambda m: (m.cloud(1, 21_824, (1024, 1024))[0], m.quadrilaterals(200, 1024, 128)),
    ),
    "min_area_polygons": Call(
        "Oriented RepPoints: 21,824 sets of 9 points", lambda m: (m.fixed(m.long(21_824), 18),)
    ),
    "convex_intersection": Call("the rotated IoU loss of FCOS: 2,048 pairs", _rectangles),
    "convex_iou": Call(
        "Oriented RepPoints: 21,824 sets of 9 points and 50 polygons",
        lambda m: (m.pointsets(21_824), m.quadrilaterals(50, 1024, 128)),
    ),
    "convex_giou": Call("Oriented RepPoints: 2,048 pairs", _matched_pointsets),
    "deformable_aggregation": Call(
        "Sparse4D v3: 900 anchors of 13 points in 6 cameras of 256 channels",
        _sparse4d,
    ),
    "geometric_kernel_attention": Call(
        "MapTR: 6 x 7,000 queries of 4 heads, in windows of 3 x 5",
        _maptr,
    ),
    "sigmoid_focal_loss": Call(
        "RetinaNet: 302,400 anchors of 80 classes",
        lambda m: (
            *(m.learnt(m.long(302_400), 80), m.indices(81, m.long(302_400)).long()),
            *(2.0, 0.25, None, "none"),
        ),
    ),
    "softmax_focal_loss": Call(
        "RetinaNet: 302,400 anchors of 81 classes",
        lambda m: (
            *(m.learnt(m.long(302_400), 81), m.indices(81, m.long(302_400)).long()),
            *(2.0, 0.25, None, "none"),
        ),
    ),
    "psa_mask": Call(
        "PSANet: windows of 97 x 97 on 2 x 49 x 49",
        lambda m: (m.learnt(2, 97 * 97, m.long(49), 49), 97, False),
    ),
    "tin_shift": Call(
        "TIN: 6 clips of 8 x 64 x 56 x 56",
        lambda m: (m.learnt(6, 8, 64, m.long(56 * 56)), m.indices(5, 6, 4) - 2),
    ),
    "active_rotated_filter": Call("S2ANet: 8 rotations of 32 x 256 filters", _rotations),
    "upfirdn2d": Call(
        "StyleGAN2: 4 x 128 x 128 x 128, doubled",
        lambda m: (m.maps(4, 128, m.long(128), 128), m.fixed(4, 4), 2, 1, (2, 1, 2, 1), False, 4),
    ),
    "bias_act": Call(
        "StyleGAN2: 4 x 128 x 256 x 256 in float16",
        lambda m: (
            m.learnt(4, 128, m.long(256), m.long(256), dtype=torch.float16),
            *(m.learnt(128, dtype=torch.float16), 1, "lrelu", None, None, 256),
        ),
    ),
    "filtered_lrelu": Call(
        "StyleGAN3: 4 x 256 x 150 x 150 in float16, with 12 taps",
        lambda m: (
            m.learnt(4, m.long(256), 150, 150, dtype=torch.float16),
            *(m.fixed(12) / 4, m.fixed(12) / 4, m.learnt(m.long(256), dtype=torch.float16)),
            *(2, 2, (9, 8, 9, 8), 1.4, 0.2, 256, False),
        ),
    ),
    "contour_expand": Call(
        "PSENet: 40 lines of text on 640 x 640", _text_kernels, ops.contour_expand
    ),
    "pixel_group": Call("PAN: 40 lines of text on 640 x 640", _text_embeddings, ops.pixel_group),
    "sync_batch_norm": Call(
        "ResNet-50: 2 x 256 x 200 x 336",
        lambda m: (m.learnt(2, 256, m.long(200), 336), *m.learnt(2, 256), 1e-5, None, False),
    ),
    "rms_norm": Call(
        "Llama 3 8B: 4,096 tokens in bfloat16",
        lambda m: (
            *(m.learnt(m.long(4096), 4096, dtype=BF16), m.learnt(4096, dtype=BF16)),
            *(1e-5, False),
        ),
    ),
    "layer_norm": Call(
        "GPT-3 6.7B: 4,096 tokens in bfloat16",
        lambda m: (
            *(m.learnt(m.long(4096), 4096, dtype=BF16), *m.learnt(2, 4096, dtype=BF16)),
            *(1e-5, False),
        ),
    ),
    "activation": Call(
        "Llama 3 8B: SwiGLU of 4,096 tokens in bfloat16",
        lambda m: (m.learnt(m.long(4096), m.long(2 * 14_336), dtype=BF16), "silu", True),
    ),
    "rotary": Call(
        "Llama 3 8B: the queries of 4,096 tokens in bfloat16",
        lambda m: (
            m.learnt(1, m.long(4096), 32, 128, dtype=BF16),
            *(*m.fixed(2, 1, m.long(4096), 1, 128), False),
        ),
    ),
    "attention": Call(
        "Llama 3 8B: 4,096 causal tokens in bfloat16",
        lambda m: (
            m.learnt(1, m.long(4096), 32, 128, dtype=BF16),
            *(m.learnt(1, m.long(4096), 8, 128, dtype=BF16) for _ in "kv"),
            *(None, True),
        ),
    ),
    "weight_gradient": Call(
        "Llama 3 8B: 4,096 x 4,096 x 4,096",
        lambda m: (
            *(m.fixed(m.long(4096), m.long(4096), dtype=BF16) for _ in range(2)),
            m.fixed(m.long(4096), m.long(4096)),
            False,
            True,
        ),
    ),
    "fp8_amax": Call(
        "Llama 3 8B: 4,096 x 4,096", lambda m: (m.fixed(m.long(4096), 4096, dtype=BF16),)
    ),
    "fp8_quantize": Call(
        "Llama 3 8B: 4,096 x 4,096",
        lambda m: (m.fixed(m.long(4096), 4096, dtype=BF16), m.put(torch.tensor(3.0)), E4M3),
    ),
    "mxfp8_quantize": Call(
        "Llama 3 8B: 4,096 x 4,096",
        lambda m: (m.fixed(m.long(4096), 4096, dtype=BF16), E4M3, True),
    ),
    "fp8_tile_quantize": Call(
        "Llama 3 8B: 4,096 x 4,096",
        lambda m: (m.fixed(m.long(4096), 4096, dtype=BF16), E4M3, True, True, 0.0),
    ),
    "fp8_dequantize": Call("Llama 3 8B: 4,096 x 4,096", lambda m: (m.fp8(4096, 4096),)),
    "fp8_matmul": Call(
        "Llama 3 8B: 4,096 x 4,096 x 4,096",
        lambda m: (m.fp8(4096, 4096), m.fp8(4096, 4096), None, BF16),
    ),
    "moe_route": Call(
        _DEEPSEEK, lambda m: (_gates(m), m.fixed(256), "sigmoid", 8, False, 8, 4, 2.5)
    ),
    "moe_scores": Call(_DEEPSEEK, lambda m: (_gates(m), "sigmoid", 8)),
    "moe_balance_loss": Call(_DEEPSEEK, lambda m: (_gates(m), m.indices(99, 256), 4096, 256, 8, 1)),
    "moe_permute": Call(
        _OLMOE, lambda m: (m.learnt(m.long(4096), 2048, dtype=BF16), _places(m), m.long(32_768))
    ),
    "moe_unpermute": Call(_OLMOE, lambda m: (_sorted_rows(m).requires_grad_(), _places(m), None)),
    "grouped_matmul": Call(
        _OLMOE,
        lambda m: (
            _sorted_rows(m),
            Matrices([m.fixed(m.long(1024), 2048, dtype=BF16)] * 64),
            *(Groups([m.long(512)] * 64), None),
        ),
    ),
    "grouped_weight_gradient": Call(
        _OLMOE,
        lambda m: (
            _sorted_rows(m),
            _sorted_rows(m, m.long(1024)),
            Groups([m.long(512)] * 64),
            BF16,
        ),
    ),
    "sde_step": Call("Flow-GRPO on SD3.5: 8 latents of 16 x 128 x 128", _latents),
}


def costs_of(name, shrink):
    call = CALLS[name]
    function = call.facade or all_ops()[name].function
    arguments = call.arguments(Inputs("npu", shrink))
    return measure(function, *arguments, backward=True, backend=call.backend)


if __name__ == "__main__":
    for name in sys.argv[1:] or CALLS:
        costs = costs_of(name, shrink=1)
        counts = (f"{count:,.0f}" for count in (costs.calls, costs.waits, costs.peak, costs.held))
        print(f"| `{name}` | {CALLS[name].model} | {' | '.join(counts)} |", flush=True)
