"""The box functions of `spconv.utils`, its GPU voxel generators, and those of spconv 1."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from compat.cumm import tensorview
from compat.spconv import ops, utils
from compat.spconv.pytorch.cppcore import torch_tensor_to_tv

GRID = [0.5, 0.25, 1], [0, -2, -1, 4, 2, 2]


def points(count=300):
    return (torch.randn(count, 4) * 1.5).numpy()


def rectangles(count, dtype):
    """Corners that run clockwise, as spconv needs them."""
    unit = torch.tensor([[-1.0, -1], [-1, 1], [1, 1], [1, -1]]) * (torch.rand(count, 1, 2) + 0.3)
    turned = torch.view_as_complex(unit) * torch.exp(6j * torch.rand(count, 1))
    return (torch.view_as_real(turned) + 2 * torch.randn(count, 1, 2)).numpy().astype(dtype)


@pytest.mark.oracle
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rotated_boxes_against_spconv(backend, dtype):
    import spconv.utils as real

    first, second = rectangles(40, dtype), rectangles(40, dtype)
    standup, order = torch.randn(40, 40).numpy().astype(dtype) + 1, torch.randperm(40).numpy()
    for name in ("rbbox_iou", "rbbox_intersection"):
        expected = getattr(real, name)(first, second[:9], standup[:, :9].copy(), 0.5)
        assert np.count_nonzero(expected) > 20
        for corners in (first, first[:, ::-1]):
            found = getattr(utils, name)(corners, second[:9], standup[:, :9], 0.5)
            assert_allclose(found, expected, atol=2e-5, strict=True)
    expected = real.rbbox_iou_loss(first, second)
    assert_allclose(utils.rbbox_iou_loss(first, second), expected, atol=2e-5, strict=True)
    # spconv 2 puts a 0 for each box before its result.
    expected = real.rotate_non_max_suppression_cpu(first, order, standup, 0.1)[40:]
    assert utils.rotate_non_max_suppression_cpu(first, order, standup, 0.1) == expected
    assert len(expected) < 35


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_upright_suppression_by_hand(backend, dtype):
    # The first two have an IoU of 1/2, or of 2/3 when grown by 1. The third only touches them.
    boxes = np.array([[0, 0, 2, 1, 0.1], [0, 0, 1, 1, 0.9], [2, 0, 9, 1, 0.5]], dtype)
    order = np.array([1, 2, 0])
    for threshold, eps, kept in ((0.5, 0, [1, 2]), (0.6, 0, [1, 2, 0]), (0.6, 1, [1, 2])):
        assert utils.non_max_suppression_cpu(boxes, order, threshold, eps) == kept
        corners, scores = torch.tensor(boxes[:, :4]), torch.tensor(boxes[:, 4])
        assert ops.nms(corners, scores, -1, -1, threshold, eps).tolist() == kept
    assert utils.non_max_suppression_cpu(boxes, order[::-1], 0) == [0, 2]
    assert ops.nms(corners, scores, 2, -1, 0.9, 0).tolist() == [1, 2]
    assert ops.nms(corners, scores, 3, 1, 0.9, 0).tolist() == [1]
    keep = np.full(3, -1, "int32")
    assert (utils.non_max_suppression(boxes, keep, 0.6, 0), keep.tolist()) == (2, [0, 2, -1])


def test_no_boxes_and_bad_boxes():
    none, some = rectangles(0, "float32"), rectangles(2, "float32")
    assert utils.rbbox_intersection(none, some, np.zeros((0, 2)), 0).shape == (0, 2)
    assert utils.rotate_non_max_suppression_cpu(none, np.arange(0), np.zeros((0, 0)), 0.1) == []
    assert utils.non_max_suppression_cpu(np.zeros((0, 4)), np.arange(0), 0.1) == []
    with pytest.raises(ValueError, match=r"standup_iou must have shape \[2, 2\]"):
        utils.rbbox_iou(some, some, np.zeros((2, 1)), 0)
    with pytest.raises(ValueError, match="order holds 2"):
        utils.non_max_suppression_cpu(np.ones((2, 4)), np.array([0, 2]), 0.5)
    with pytest.raises(ValueError, match="keep_out"):
        utils.non_max_suppression(np.ones((2, 4)), np.zeros(1, "int32"), 0.5)


@pytest.mark.oracle
def test_every_generator_gives_spconvs_voxels(backend):
    import cumm.tensorview as real_tensorview
    import spconv.utils as real

    cloud, generator = points(), real.Point2VoxelCPU3d(*GRID, 4, 50, 2)
    theirs = real_tensorview.from_numpy(cloud)
    expected = [part.numpy() for part in generator.point_to_voxel(theirs)]
    on_device = utils.Point2VoxelGPU3d(*GRID, 4, 50, 2)
    given = tensorview.from_numpy(cloud).cuda(), torch_tensor_to_tv(torch.tensor(cloud)), theirs
    results = [[part.cpu().numpy() for part in on_device.point_to_voxel_hash(x)] for x in given]
    second = utils.VoxelGeneratorV2(*GRID, 2)
    named = second.generate(cloud, max_voxels=50)
    results.append([named[key] for key in ("voxels", "coordinates", "num_points_per_voxel")])
    results.append(utils.VoxelGenerator(*GRID, 2, 50).generate(cloud))
    for result in results:
        for part, wanted in zip(result, expected, strict=True):
            assert_array_equal(part, wanted, strict=True)
    assert second.grid_size.tolist() == generator.grid_size[::-1] == [8, 16, 3]


def test_masks_means_and_padding_of_spconv_1():
    cloud = np.array([[0.1, 0, 0], [3, 1, 1], [0.3, 0, 0.5]])
    result = utils.VoxelGeneratorV2(*GRID, 3, 3).generate_multi_gpu(cloud)
    assert result["voxel_point_mask"][..., 0].tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert result["coordinates"].tolist() == [[1, 8, 0], [2, 12, 6], [0, 0, 0]]
    assert (result["voxel_num"], result["voxels"].dtype) == (2, "float64")
    voxels, _, counts = utils.VoxelGenerator(*GRID, 3, 3, full_mean=True).generate_multi_gpu(cloud)
    assert (voxels[0, 2].tolist(), counts.tolist()) == ([0.2, 0, 0.25], [2, 1, 0])
    assert (
        utils.VoxelGeneratorV2(*GRID, 3, block_filtering=True).generate(cloud[:0])["voxel_num"] == 0
    )


@pytest.mark.parametrize(("factor", "size"), [(1, 1), (2, 3), (1, 4), (3, 2)])
def test_block_filtering_against_a_loop(factor, size):
    cloud = points()
    voxels, sites, counts = utils.VoxelGenerator(*GRID, 2).generate(cloud)
    expected, reach = [], range(-(size // 2), size - size // 2)
    heights = {}
    for voxel, site, count in zip(voxels, sites, counts, strict=True):
        heights.setdefault(tuple(site[1:] // factor), []).extend(voxel[:count, 2])
    for site in sites:
        blocks = [tuple(site[1:] // factor + step) for step in itertools.product(reach, reach)]
        if 0.3 < np.ptp([z for block in blocks for z in heights.get(block, [])]) < 2.4:
            expected.append(site.tolist())
    result = utils.points_to_voxel(cloud, *GRID, None, 2, 999, False, True, factor, size, 0.3, 2.4)
    assert result["coordinates"].tolist() == expected
    assert 0 < result["voxel_num"] == len(result["voxels"]) < len(sites)


@pytest.mark.parametrize("dtype", ["int8", "bool", "float16"])
def test_a_keep_out_that_cannot_hold_every_row_is_refused(dtype):
    with pytest.raises(TypeError, match="keep_out"):
        utils.non_max_suppression(np.ones((300, 4), "float32"), np.zeros(300, dtype), 0.5)
