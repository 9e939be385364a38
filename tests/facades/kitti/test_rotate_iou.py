"""The overlap behind KITTI's and ONCE's metrics, against shapely and hand-worked cases."""

import math

import numpy as np
import pytest
from shapely import affinity, box

from compat._extensions.kitti.rotate_iou import rotate_iou_gpu_eval

pytestmark = pytest.mark.usefixtures("backend")
CAR = [7.24, 33.2, 4.08, 1.63, 1.95]
ONE = np.array([CAR])


def outline(x, y, width, height, angle):
    upright = box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return affinity.rotate(upright, -angle, use_radians=True)


@pytest.mark.parametrize("criterion", [-1, 0, 1, 2, -5])
def test_each_criterion_agrees_with_shapely(criterion):
    random = np.random.default_rng(0)
    boxes, queries = np.split(
        random.uniform([-3, 60, 0.5, 0.5, -7], [3, 66, 5, 3, 7], (20, 5)), [13]
    )
    shared = np.array(
        [[outline(*a).intersection(outline(*b)).area for b in queries] for a in boxes]
    )
    own, query = (boxes[:, 2] * boxes[:, 3])[:, None], queries[:, 2] * queries[:, 3]
    divisor = {-1: own + query - shared, 0: query, 1: own}.get(criterion, 1)
    overlaps = rotate_iou_gpu_eval(boxes, queries, criterion)
    assert 20 < np.count_nonzero(shared) < shared.size
    np.testing.assert_allclose(overlaps, shared / divisor, rtol=1e-6, atol=1e-9)
    assert overlaps.flags.c_contiguous  # The metric's compiled code then writes into it.
    assert overlaps.flags.writeable


@pytest.mark.parametrize(
    ("a", "b", "iou"),
    [
        (CAR, CAR, 1),
        (CAR, [*CAR[:4], CAR[4] - math.pi], 1),
        (CAR, [7.24, 33.2, 2.04, 1.63, 1.95], 0.5),
        ([0, 0, 2, 2, 0], [2, 0, 2, 2, 0], 0),
        ([0, 0, 10, 1, math.pi / 4], [2, -2, 0.5, 0.5, 0], 0.025),
        ([0, 0, 10, 1, math.pi / 4], [2, 2, 0.5, 0.5, 0], 0),
        ([-1000, -1000, -1, -1, -10], [-1000, -1000, 2, -2, -10], 0.25),
        ([1, 1, 0, 0, 0], [1, 1, 0, 0, 0], 0),
        ([math.nan, *CAR[1:]], CAR, math.nan),
    ],
)
def test_worked_pairs(a, b, iou):
    overlap = rotate_iou_gpu_eval(np.array([a]), np.array([b])).item()
    assert overlap == pytest.approx(iou, abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "int64", "uint8"])
def test_any_array_of_numbers_gives_float32(dtype):
    boxes = np.array([[1, 0, 2, 2, 0], [0, 0, 2, 2, 0]], dtype, order="F")[::-1]
    boxes.flags.writeable = False
    overlaps = rotate_iou_gpu_eval(boxes, boxes[:1], np.int64(2), device_id=3)
    assert (overlaps.dtype, overlaps.tolist()) == (np.float32, [[4], [2]])


@pytest.mark.parametrize("criterion", [-1, 0, 1, 2])
@pytest.mark.parametrize("none", [np.zeros((0, 5)), np.array([])])
def test_no_boxes_give_an_empty_table(none, criterion):
    for boxes, queries in (none, ONE), (ONE, none), (none, none):
        overlaps = rotate_iou_gpu_eval(boxes, queries, criterion)
        assert (overlaps.dtype, overlaps.shape) == (np.float32, (len(boxes), len(queries)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([CAR], ONE), TypeError, "^boxes must be a NumPy array, not list"),
        ((ONE, ONE.astype(complex)), TypeError, "^query_boxes must hold real numbers"),
        ((np.ones((2, 7)), ONE), ValueError, "^boxes must have"),
        ((ONE, ONE[0]), ValueError, "^query_boxes must have"),
        ((ONE, ONE, "iou"), TypeError, "^criterion must be an integer"),
        ((ONE, ONE, -1, "cuda:0"), TypeError, "^device_id must be an integer"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        rotate_iou_gpu_eval(*arguments)
