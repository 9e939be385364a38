"""The launches, sorts and waits of whole calls. With `-s`, it prints the manual's rows."""

from collections import Counter, defaultdict
from dataclasses import replace

import pytest
import torch
from torch.profiler import record_function

import compat.spconv.pytorch as spconv
from compat import pointops
from compat._base import deferred_checks as _deferred
from compat._bench.lidar import backbones
from compat._bench.lidar.voxels import simulated_scan
from compat.backends.triton import _launch
from compat.backends.triton._probe import INTERPRETED
from compat.mmcv import ops

from ...migration.openpcdet_calls import entry_called, named_arguments

pytestmark = [
    pytest.mark.only_backend("triton"),
    pytest.mark.skipif(not INTERPRETED, reason="on a GPU, torch itself reports the waits"),
]

SORTS = ["aten::sort", "aten::_unique2"]
WAITS = ["aten::item", "aten::nonzero", "aten::_unique2", "tolist"]
# Their results decide no later size, and they would take minutes to interpret.
SKIPPED = ("sparse.conv.", "points.furthest.", "points.search.")


def backbone(trains):
    scan = simulated_scan()
    scan = replace(scan, features=scan.features[:50], indices=scan.indices[:50])
    network = backbones.build("VoxelBackBone8x", spconv).train(trains).requires_grad_(trains)

    def step():
        features = network(scan.sparse_tensor(spconv)).features
        if trains:
            features.sum().backward()

    return step


def rotated_nms():
    return lambda: ops.nms_rotated(torch.rand(20, 5), torch.rand(20), 0.5)


def nms_of_80_classes():
    args = torch.rand(20, 4), torch.rand(20), torch.randint(80, (20,))
    return lambda: ops.batched_nms(*args, {"iou_threshold": 0.5})


def furthest_points():
    return lambda: ops.furthest_point_sample(torch.rand(2, 16384, 3), 4096)


def ball_query():
    return lambda: ops.ball_query(0, 0.5, 32, torch.rand(2, 16384, 3), torch.rand(2, 4096, 3))


def stacked(entry):
    name = f"pointnet2_stack_cuda.{entry}_wrapper"
    return lambda: lambda: entry_called(name)(*named_arguments()[name].values())


def neighbours_by_offsets():
    return lambda: pointops.knn_query(4, torch.rand(9, 3), torch.tensor([4, 9]))


@pytest.mark.parametrize(
    ("title", "make", "most"),
    [
        ("VoxelBackBone8x, forward", lambda: backbone(False), (30, 1, 4)),
        ("the same, with backward", lambda: backbone(True), (78, 1, 4)),
        ("`nms_rotated`", rotated_nms, (2, 1, 1)),
        ("`batched_nms`, 80 classes", nms_of_80_classes, (2, 1, 1)),
        ("`furthest_point_sample`", furthest_points, (1, 0, 0)),
        ("`ball_query`", ball_query, (1, 0, 0)),
        ("OpenPCDet's stacked ball query", stacked("ball_query"), (1, 0, 0)),
        ("OpenPCDet's stacked `three_nn`", stacked("three_nn"), (1, 0, 0)),
        ("pointops' `knn_query`", neighbours_by_offsets, (1, 0, 0)),
    ],
)
def test_launches_sorts_and_waits(backend, monkeypatch, title, make, most):
    def counted(name):
        launches.append(name)
        if not name.startswith(SKIPPED):
            return find(name)
        return defaultdict(lambda: lambda *args, **options: None)

    launches, find, step = [], _launch.find_kernel, make()
    monkeypatch.setattr(_launch, "find_kernel", counted)
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(_deferred, "_boards", {})
    monkeypatch.setattr(torch.Tensor, "tolist", record_function("tolist")(torch.Tensor.tolist))
    with torch.profiler.profile() as profile:
        step()
    # What a torch op calls inside itself, on a CPU, says nothing about a GPU.
    calls = Counter(event.name for event in profile.events() if not is_inner(event))
    counts = len(launches), *(sum(calls[name] for name in names) for names in (SORTS, WAITS))
    print(f"\n| {title} | {' | '.join(map(str, counts))} |")
    assert all(count <= limit for count, limit in zip(counts, most, strict=True))


def is_inner(event):
    parent = event.cpu_parent
    return (
        parent is not None and parent.name.startswith("aten::") and parent.name != "aten::argsort"
    )
