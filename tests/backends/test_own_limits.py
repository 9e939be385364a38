"""What the C++ and Triton kernels declare. No kernel runs, so neither backend need be available."""

import pytest
import torch

from compat._ops.sparse.geometry import make_window, strided_geometry
from compat.backends.geometry import VoxelGrid
from compat.dispatch._bound_kernel import bound_kernel
from compat.dispatch._registry import backends

E4M3, E5M2, FLOAT32 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float32


def shaped(*shape, dtype=FLOAT32, learns=False):
    """Return a tensor of this shape that takes no memory."""
    return torch.zeros((), dtype=dtype).expand(shape).requires_grad_(learns)


def halving(*shape, size=1):
    indices = torch.zeros(1, 1 + len(shape), dtype=torch.int32)
    return strided_geometry(indices, shape, 1, make_window(len(shape), size, 2))


def grid(axes):
    return VoxelGrid((0.0,) * axes, (0.5,) * axes, (2,) * axes)


def product(a_format, scale_dtype=FLOAT32):
    data, scale = shaped(2, 2, dtype=torch.uint8), shaped(dtype=scale_dtype)
    return data, scale, a_format, data, scale, E5M2, None, FLOAT32, "", False


def step(learns):
    return X, X, X, ROW, ROW, shaped(2, learns=learns), FLOAT32


def focal(classes=2, learns=False):
    return shaped(2, classes), ROW.long(), 2.0, 0.25, shaped(classes, learns=learns), "sum"


X, ROW, CLOUD = shaped(2, 4), shaped(2), shaped(1, 2, 3)


# Each has a function that makes the call, the last value that is taken, and the first that is not.
EDGES = [
    ("cpu", "sde_step", step, False, True, "without gradients"),
    ("cpu", "sparse_max_pool", lambda n: (X, halving(*[2] * n)), 7, 8, "7 axes"),
    ("cpu", "voxelize", lambda n: (X, grid(n), 1, 1), 7, 8, "7 axes"),
    ("triton", "sde_step", step, False, True, "without gradients"),
    ("triton", "sparse_max_pool", lambda n: (X, halving(*[2] * n)), 4, 5, "4 axes"),
    ("triton", "sparse_max_pool", lambda n: (X, halving(5000, size=n)), 4096, 4097, "4,096 taps"),
    (
        "triton",
        "sparse_conv",
        lambda n: (X, shaped(n, 1, 4), None, halving(2), False),
        2**15,
        2**15 + 1,
        "32,768 channels",
    ),
    ("triton", "voxel_cells", lambda n: (X, grid(n)), 3, 4, "3 axes"),
    (
        "triton",
        "box_iou",
        lambda g: (X, shaped(2, 4, learns=g), "iou", False, 0),
        False,
        True,
        "without gradients",
    ),
    ("triton", "sigmoid_focal_loss", focal, 2**31 - 1, 2**31, "2^31 classes"),
    ("triton", "sigmoid_focal_loss", lambda g: focal(learns=g), False, True, "without a gradient"),
    ("triton", "fp8_matmul", product, E4M3, E5M2, "E4M3"),
    ("triton", "fp8_matmul", lambda kind: product(E4M3, kind), FLOAT32, torch.uint8, "MXFP8"),
    ("triton", "knn", lambda k: (CLOUD, CLOUD, k), 256, 257, "at most 256"),
    ("triton", "three_nn", lambda n: (CLOUD, shaped(1, n, 3)), 2**30, 2**30 + 1, "2^30 points"),
    (
        "triton",
        "points_in_boxes_all",
        lambda n: (CLOUD, shaped(1, n, 7)),
        2**30,
        2**30 + 1,
        "2^30 boxes",
    ),
    (
        "triton",
        "furthest_point_sample_with_dist",
        lambda n: (shaped(1, n, n), 1),
        2**15,
        2**15 + 1,
        "32,768 points",
    ),
    (
        "triton",
        "rms_norm",
        lambda n: (shaped(1, n), shaped(n), 0.1, FLOAT32),
        2**30,
        2**30 + 1,
        "2^30 values",
    ),
]


@pytest.mark.parametrize(("name", "op", "call", "taken", "declined", "words"), EDGES)
def test_a_limit_declines_from_its_edge_on(name, op, call, taken, declined, words):
    kernel = bound_kernel(op, name)
    assert kernel.refusal(*call(taken)) == ""
    reason = kernel.refusal(*call(declined))
    assert words in reason
    assert reason.removeprefix("it needs ") in backends()[name].kernels[op].limits
