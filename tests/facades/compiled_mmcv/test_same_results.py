"""One call gives the same values and gradients through our `mmcv.ops` and through the real one.

These are the ops of mmcv's CPU build, on inputs that avoid the cases of docs/differences.md.
"""

import mmcv.ops
import pytest
import torch
from torch.testing import assert_close

import compat.mmcv.ops
from compat.mmcv.ops.diff_iou_rotated import box2corners


def uniform(rows, *ranges):
    low, high = torch.tensor(ranges, dtype=torch.float32).T
    return torch.lerp(low, high, torch.rand(rows, len(ranges)))


def learnt(*shape):
    return torch.randn(shape, requires_grad=True)


def boxes(rows=200):
    corners, sides = uniform(rows, (0, 40), (0, 30), (2, 20), (2, 20)).chunk(2, 1)
    return torch.cat([corners, corners + sides], 1)


def rotated(rows=100):
    return uniform(rows, (0, 40), (0, 30), (2, 20), (2, 20), (-3, 3))


def quadrilaterals(rows=100):
    return box2corners(rotated(rows)[None]).reshape(rows, 8)


def scores(rows):
    return (torch.randperm(rows) + 1) / rows


def in_images(regions):
    return torch.cat([torch.arange(len(regions))[:, None] % 2, regions], 1)


def curves():
    along = torch.tensor([2.0, 9, 16, 23, 23, 16, 9, 2])
    across = torch.tensor([4.0] * 4 + [14] * 4)
    return in_images(torch.stack([along, across], 1).flatten() + 3 * torch.rand(6, 16))


def features():
    return learnt(2, 4, 16, 20)


def deformable():
    """An image, offsets for two groups, a mask and a weight."""
    return features(), learnt(2, 36, 16, 20), learnt(2, 18, 16, 20), learnt(6, 2, 3, 3)


def scan():
    return uniform(2000, (-1, 9), (-5, 5), (-2, 2), (0, 1)), [0.5, 0.5, 1], [0, -4, -1, 8, 4, 1]


def solids():
    return uniform(20, (0, 8), (-4, 4), (-2, 0), (1, 5), (1, 2), (1, 2), (-3, 3))[None]


def seeds():
    return torch.randint(-40, 5, (9, 11)).clamp(min=0).int()


def masks(count):
    return torch.rand(count, 9, 11) < 0.7


def rotations():
    return torch.stack([torch.randperm(9) + 1 for _ in range(4)], 1).view(1, 3, 3, 4).int()


# A name, with a case after a space, and a function that makes the arguments.
CALLS = {
    "active_rotated_filter": lambda: (learnt(2, 3, 1, 3, 3), rotations()),
    "batched_nms": lambda: (boxes(), scores(200), torch.arange(200) % 5, {"iou_threshold": 0.3}),
    "bbox_overlaps iou": lambda: (boxes(30), boxes(20)),
    "bbox_overlaps iof": lambda: (boxes(30), boxes(30), "iof", True, 1),
    "bezier_align": lambda: (features(), curves(), (3, 5), 0.5, 2, True),
    "box_iou_quadri": lambda: (quadrilaterals(30), quadrilaterals(20)),
    "box_iou_rotated iou": lambda: (rotated(30), rotated(20)),
    "box_iou_rotated iof": lambda: (rotated(30), rotated(30), "iof", True, False),
    "contour_expand": lambda: (masks(4).byte(), seeds(), 2, 4),
    "deform_conv2d": lambda: (*deformable()[:2], deformable()[3], 1, 1, 1, 2, 2),
    "modulated_deform_conv2d": lambda: (*deformable(), learnt(6), 1, 1, 1, 2, 2),
    "nms": lambda: (boxes(), scores(200), 0.3),
    "nms limited": lambda: (boxes(), scores(200), 0.3, 1, 0.2, 10),
    "nms_match": lambda: (torch.cat([boxes(), scores(200)[:, None]], 1), 0.3),
    "nms_quadri": lambda: (quadrilaterals(), scores(100), 0.3),
    "nms_rotated": lambda: (rotated(), scores(100), 0.3),
    "pixel_group": lambda: (
        *(torch.rand(9, 11), masks(1)[0], torch.rand(9, 11, 2)),
        *(seeds(), masks(1)[0].byte(), 5, 0.6),
    ),
    "points_in_boxes_cpu": lambda: (scan()[0][None, :, :3], solids()),
    "roi_align avg": lambda: (features(), in_images(boxes(9)), (3, 2), 0.4, 0, "avg", True),
    "roi_align max": lambda: (features(), in_images(boxes(9)), 3, 0.4, 2, "max", False),
    "roi_align_rotated": lambda: (features(), in_images(rotated(9)), 3, 0.4, 2, True, True),
    "rotated_feature_align": lambda: (features(), rotated(640).view(2, 16, 20, 5), 0.4, 5),
    "soft_nms linear": lambda: (boxes(), scores(200), 0.3),
    "soft_nms gaussian": lambda: (boxes(), scores(200), 0.3, 0.5, 0.05, "gaussian"),
    "voxelization hard": lambda: (*scan(), 3, 300),
    "voxelization dynamic": lambda: (*scan(), -1, -1),
}
LAYERS = {
    "CrissCrossAttention": lambda ops: ops.CrissCrossAttention(8),
    "DeformConv2dPack": lambda ops: ops.DeformConv2dPack(8, 6, 3, padding=1, deform_groups=2),
    "ModulatedDeformConv2dPack": lambda ops: ops.ModulatedDeformConv2dPack(8, 6, 3, stride=2),
    "SAConv2d": lambda ops: ops.SAConv2d(8, 6, 3, padding=1, use_deform=True),
}
ON_OUR_KERNELS = pytest.mark.parametrize("backend", ["cpu", "reference"], indirect=True)


def with_gradients(output, inputs):
    leaves = [each for each in inputs if getattr(each, "requires_grad", False)]
    if not leaves:
        return output
    incoming = torch.arange(output.numel()).sin().view(output.shape)
    return output, torch.autograd.grad(output, leaves, incoming, materialize_grads=True)


@ON_OUR_KERNELS
@pytest.mark.parametrize("case", CALLS)
def test_a_function(backend, case):
    def result(ops):
        torch.manual_seed(0)
        arguments = CALLS[case]()
        return with_gradients(getattr(ops, case.split()[0])(*arguments), arguments)

    assert_close(result(compat.mmcv.ops), result(mmcv.ops), rtol=1e-4, atol=1e-4)


@ON_OUR_KERNELS
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_with_the_originals_checkpoint(backend, name):
    ours, theirs, x = LAYERS[name](compat.mmcv.ops), LAYERS[name](mmcv.ops), learnt(2, 8, 7, 9)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    ours.load_state_dict(theirs.state_dict())
    names = [name for name, _ in theirs.named_parameters()]
    actual, expected = (
        with_gradients(layer(x), [x, *map(layer.get_parameter, names)]) for layer in (ours, theirs)
    )
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
