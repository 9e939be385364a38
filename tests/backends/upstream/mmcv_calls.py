"""Calls that mmcv's kernels would get wrong as they are, for its stand-in and for a real build."""

import torch

from compat._ops import all_ops
from compat.dispatch import use_backend

nan, inf = torch.nan, torch.inf


def results(name, args, backend, device="cpu"):
    """The op's outputs, and the gradient of its first argument where it has one."""
    first, *rest = (arg.to(device, copy=True) if torch.is_tensor(arg) else arg for arg in args)
    with use_backend(backend):
        outputs = all_ops()[name].function(first.requires_grad_(), *rest)
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    if outputs[0].requires_grad:
        incoming = torch.arange(outputs[0].numel()).sin().view(outputs[0].shape)
        outputs += torch.autograd.grad(outputs[0], first, incoming.to(device))
    return [output.detach().cpu() for output in outputs]


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def ties_and_values_that_are_not_finite():
    lattice = torch.cartesian_prod(*[torch.arange(11.0)] * 3)[None]
    holed = lattice[:, :50].clone()
    holed[0, 7] = nan
    yield "furthest_point_sample", (lattice, 12)
    yield "furthest_point_sample", (holed, 50)
    yield "furthest_point_sample_with_dist", (torch.cdist(lattice[:, :40], lattice[:, :40], p=1), 9)
    yield "three_nn", (holed[:, 5:9], holed[:, 6:9])
    boxes = torch.tensor([[0.0, 0, 2, 2]] * 50 + [[9, 0, 0, 9]])
    yield "nms", (boxes, torch.ones(51), torch.arange(51) % 2, 0.5)
    maps = torch.tensor([[[[1, nan], [2, 3]], [[-inf, -inf], [-inf, -inf]]]])
    yield "roi_pool", (maps, torch.tensor([[0, 0, 0, 1, 1], [0, 0, 0, inf, 1]]), 1, 1.0)
    far = holed[:, :9] * 2**20 + torch.arange(9.0)[:, None] ** 2 * 999
    yield "knn", (far, far[:, 5:], 11)
    yield "chamfer_distance", (far[..., 1:], far[:, 2:, 1:].flip(2))
    box, points = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]]), torch.tensor([[-1, 0, 0.5], [1, 0, 0.5]])
    points = torch.cat([points, points, torch.tensor([[0, 0, nan]])])
    yield (
        "roiaware_pool3d",
        (box, points, torch.tensor([[1, -inf, nan, -inf, 9]]).T, (2, 1, 1), 9, "max"),
    )
    yield (
        "deform_roi_pool",
        (
            normal(1, 2, 5, 5),
            torch.tensor([[0, 1, 1, 4, 4.0]]),
            normal(1, 2, 2, 2),
            2,
            1,
            0,
            0.1,
        ),
    )
    rows = torch.tensor([[1, inf, nan, nan, 9, -inf, nan], [nan, 2, 2, 3, nan, inf, -1]]).T
    yield "dynamic_scatter", (rows, torch.tensor([[4, 4, 4, 4, -1, 0, 7]]).T, "max")
    ones = torch.ones(1, 1, 1, 1)
    yield "deform_conv", (ones, torch.full((1, 2, 1, 1), nan), None, ones, None, 1, 0, 1, 1, 1)


def crowded_boxes(count=300):
    """They overlap by every amount, and some lie so far out that a shift would round them."""
    corners = normal(count, 2) * 2 + 4000 * (torch.arange(count)[:, None] % 2)
    return torch.cat([corners, corners + 3 + normal(count, 3)[:, 1:].abs() * 4], 1)


def labelled_boxes():
    boxes, scores, rows = crowded_boxes(), normal(300).round(), torch.arange(300)
    odd = boxes.clone()
    odd[::7] = odd[::7].flip(1)
    odd[3, 0], odd[5, 2], odd[8, 1] = nan, inf, -inf
    sliver, vast = boxes.clone(), boxes * 2.0**40
    sliver[0] = torch.tensor([0, 0, 1e-9, 1])
    for labels in (None, rows % 5, rows // 2, rows % 3 - 2**40, rows % 4 / 2, rows % 3 == 0):
        yield "nms", (odd, scores, labels, 0.3)
    for given in (sliver, vast):
        yield "nms", (given, scores, rows % 23, 0.3)
    for threshold, offset in ((0, 0), (1e-3, 0), (1, 0), (0.3, 1)):
        yield "nms", (odd, scores, rows % 5, threshold, offset)
    # Each pair's IoU is a few roundings over or under the threshold.
    pairs = torch.tensor([[0, 0, 1, 1], [0, 0, 1, 0.5]]).repeat(80, 1)
    pairs[1::2, 3] += (torch.arange(80) % 2 - 0.5) * 2**-20
    yield "nms", (pairs, torch.ones(160), torch.arange(160) // 2, 0.5)


def odd_rois():
    maps = normal(2, 4, 7, 9)
    upright = torch.tensor(
        [[1, 1.3, 2.1, 6.2, 5.9], [0, 7.3, 5.4, 1.9, 2.2], [0, 6.3, 1.2, 2.1, 4.9]]
    )
    for aligned in (False, True):
        yield "roi_align", (maps, upright, 2, 0.9, 0, "avg", aligned)
    yield "prroi_pool", (maps, upright, 2, 0.9)
    lost = torch.tensor([[0, nan, 1, 4, 4], [1, 1, 1, inf, 4], [0, 1e6, 1e6, 1e6 + 4, 1e6 + 4]])
    yield "roi_align", (maps, torch.cat([upright, lost]), 2, 0.9, 0, "avg", True)
    yield "prroi_pool", (maps, torch.cat([upright, lost]), 2, 0.9)
    wild = torch.tensor([[0, nan, 1, 4, 4], [1, 1, 1, inf, 4], [0, -1e9, 2, 3e9, 1e30]])
    yield "roi_align", (maps, torch.cat([upright, wild]), 2, 0.9, 2, "avg", True)
    offset = normal(6, 2, 2, 2)
    offset[0, 0, 0, 0], offset[1, 1, 1, 0] = nan, inf
    yield "deform_roi_pool", (maps, torch.cat([upright, wild]), offset, 2, 0.9, 2, 0.1)
    rotated = torch.tensor([1, 4.3, 3.1, 5.2, 2.9, 0.4]).repeat(5, 1)
    rotated[1, 1], rotated[2, 3], rotated[3, 5], rotated[4, 4] = nan, inf, nan, -2.5
    yield "roi_align_rotated", (maps, rotated, 2, 0.9, 2, True, False)
    yield "riroi_align_rotated", (maps, rotated, 2, 0.9, 2, 4, False)
    curves = (normal(3, 17) * 2 + 4).index_fill(1, torch.tensor(0), 1)
    curves[1, 1:] = nan
    yield "bezier_align", (maps, curves, 2, 0.9, 1, True)
    boxes = normal(2, 7, 9, 5) * 2 + 3
    for column in range(5):
        boxes[0, :4, column, column] = torch.tensor([nan, inf, -inf, 1e30 if column < 4 else 9])
    for points in (1, 5):
        yield "rotated_feature_align", (maps, boxes, 0.9, points)


def points_on_faces():
    """Each box has a point on its bottom and its top, and one just beyond each."""
    boxes = torch.tensor([0.0, 0, 0, 2, 2, 0, 0.3]).repeat(40, 1)
    boxes[:, 0], boxes[:, 2], boxes[:, 5] = torch.arange(40) * 3, normal(40), normal(41)[1:].abs()
    bottoms, tops = boxes[:, 2], boxes[:, 2] + boxes[:, 5]
    below, above = bottoms.nextafter(torch.tensor(-inf)), tops.nextafter(torch.tensor(inf))
    points = boxes[:, :3].repeat(5, 1)
    points[:, 2] = torch.cat([bottoms, tops, below, above, bottoms + boxes[:, 5] / 3])
    odd = boxes.clone()
    odd[0, 2], odd[1, 5], odd[2, 5], odd[3, 0], odd[4, 6], odd[5, 5] = nan, nan, inf, nan, inf, -1
    for name in ("points_in_boxes_all", "points_in_boxes_part"):
        yield name, (points[None], odd[None])
    yield "roipoint_pool3d", (points[None, 160:], normal(1, 40, 2), odd[None], 4)
    for mode in ("max", "mean"):
        yield "roiaware_pool3d", (odd, points[160:], normal(40, 3), (1, 1, 2), 9, mode)


def filters():
    x, bias = normal(2, 3, 9, 11), normal(3)
    for up, up_shape, down, down_shape in (
        (2, [12], 2, [12]),
        (2, [5, 8], 2, [16]),
        (4, [24], 2, [12, 11]),
        (2, [7], 4, [29]),
        (2, [6], 1, [1, 1]),
        (3, [6], 1, [2]),
    ):
        taps = normal(*up_shape) / 4, normal(*down_shape) / 4
        yield "filtered_lrelu", (x, *taps, bias, up, down, (15, 14, 12, 17), 1.4, 0.2, 0.7, up == 4)
    places = torch.tensor([[1, 4], [4, 4], [1, 2], [3, 4]]).view(1, 2, 2, 2)
    yield "active_rotated_filter", (normal(2, 3, 1, 2, 2), places)
    yield "bias_act", (x, bias, 1, "lrelu", 0.1, 1.3, 0.7)
    for size in (3, 21):  # The masks of the second do not fit the tiled kernel.
        yield "carafe", (x, normal(2, size * size, 18, 22) / size, size, 1, 2)


CALLS = [
    call
    for kind in (
        ties_and_values_that_are_not_finite,
        labelled_boxes,
        odd_rois,
        points_on_faces,
        filters,
    )
    for call in kind()
]
