"""mmdet3d's own KITTI metric, whose file of GPU kernels `compat.install()` has replaced."""

from importlib import import_module
from pathlib import Path

import mmdet3d
import numba
import numpy as np
import pytest

LENGTH = 4


@pytest.fixture
def kitti_eval(monkeypatch):
    # The packages above it import other data sets' toolkits, and compiling it takes half a minute.
    monkeypatch.syspath_prepend(Path(mmdet3d.__file__).parent / "evaluation/functional")
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    return import_module("kitti_utils").kitti_eval


def frame(index, ahead):
    """One car, moved forward by a part of its length."""
    angle = index / 7
    heading = np.array([np.cos(angle), 0, -np.sin(angle)])
    return {
        "name": np.array(["Car"]),
        "truncated": np.zeros(1),
        "occluded": np.zeros(1),
        "alpha": np.array([-10]),  # It means that orientation is not scored.
        "bbox": np.array([[100.0, 100, 200, 200]]),
        "dimensions": np.array([[LENGTH, 1.5, 1.6]]),
        "location": np.array([[3, 1.7, 10 + index]]) + ahead * LENGTH * heading,
        "rotation_y": np.array([angle]),
        "score": np.array([1 - index / 100]),
    }


# A quarter of a length ahead, the IoU is 0.6: between the loose threshold and the strict one.
@pytest.mark.parametrize(("ahead", "strict", "loose"), [(0, 100, 100), (0.25, 0, 100)])
def test_the_average_precision_of_known_overlaps(kitti_eval, ahead, strict, loose):
    truth, found = ([frame(index, shift) for index in range(41)] for shift in (0, ahead))
    _, scores = kitti_eval(truth, found, ["Car"], eval_types=["bev", "3d"])
    for view in ("BEV", "3D"):
        assert scores[f"KITTI/Car_{view}_AP40_moderate_strict"] == pytest.approx(strict)
        assert scores[f"KITTI/Car_{view}_AP40_moderate_loose"] == pytest.approx(loose)
