"""A GPU's calls beside an installed mmcv or spconv, counted against that library called directly.

The original is its own Python over a stand-in of its extension, whose waits are read from the CUDA
source. Both backends are offered the CPU's tensors here, as they would be a GPU's.
"""

import re
import runpy
from collections import Counter
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import compat
import compat.spconv.pytorch as spconv
from compat._base import custom_ops, deferred_checks
from compat._bench.lidar import backbones
from compat.backends.triton import _launch
from compat.backends.triton._probe import INTERPRETED
from compat.backends.upstream import _mmcv_launch
from compat.backends.upstream._libraries import mmcv
from compat.dispatch import backends
from compat.dispatch._op import _find_candidates
from compat.mmcv import ops

pytestmark = [
    pytest.mark.only_backend("triton"),
    pytest.mark.skipif(not INTERPRETED, reason="on a GPU, `compat bench gpu` times them"),
]

STAND_IN = runpy.run_path(str(Path(__file__).parents[1] / "upstream" / "mmcv_stand_in.py"))
WAITS = {"_local_scalar_dense", "nonzero", "_unique2", "unique_consecutive"}
# The launchers that do more than launch one kernel. They come first in their files.
LAUNCHERS = {
    "nms": "nms_cuda.cu",
    "sigmoid_focal_loss_forward": "focal_loss_cuda.cu",
    "dynamic_point_to_voxel_forward": "scatter_points_cuda.cu",
}
IN_CUDA = {
    "waits": r"\.item<|masked_select|unique_dim",
    "sorts": r"\.sort\(|unique_dim",
    "calls": r"<<<|\.max\(|\.sort\(|index_select|masked_select|at::zeros|unique_dim",
}


class Counts(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen, self.is_inside = Counter(), False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.partition(".")[0]
        if not (self.is_inside or function.is_view or "empty" in name):
            self.seen.update(calls=1, waits=name in WAITS, sorts=name == "sort")
            self.seen["widened"] += name == "_to_copy" and is_large_and_narrow(args[0])
        return function(*args, **(kwargs or {}))

    @contextmanager
    def as_one(self, **costs):
        """Counts a kernel's costs in the place of what simulates it."""
        self.seen.update({} if self.is_inside else costs)
        with patch.object(self, "is_inside", True):
            yield


def is_large_and_narrow(tensor):
    return tensor.dtype == torch.float16 and tensor.numel() >= 100


@cache
def costs_in_cuda(entry):
    if entry not in LAUNCHERS:
        return {"calls": 1}
    source = (mmcv_ops() / "csrc/pytorch/cuda" / LAUNCHERS[entry]).read_text().split("\n}\n")[0]
    return {kind: len(re.findall(pattern, source)) for kind, pattern in IN_CUDA.items()}


def mmcv_ops():
    return Path(find_spec("mmcv").origin).parent / "ops"


@pytest.fixture
def counts(backend, monkeypatch):
    def counted(function, costs):
        def run(*args, **options):
            with counts.as_one(**costs(*args)):
                return function(*args, **options)

        return run

    class Extension(STAND_IN["Strict"]):
        def __getattr__(self, name):
            return counted(getattr(STAND_IN["Extension"](), name), lambda *_: costs_in_cuda(name))

    class Kernel:
        def __init__(self, name):
            self.name = name

        def __getitem__(self, grid):
            if self.name.startswith("sparse.conv."):  # Its results decide no later size.
                return counted(lambda *args, **options: None, lambda *_: {"calls": 1})
            return counted(find_kernel(self.name)[grid], lambda *_: {"calls": 1})

    counts, find_kernel = Counts(), _launch.find_kernel
    monkeypatch.setitem(vars(mmcv), "reason", None)
    monkeypatch.setattr(mmcv, "_modules", {"_ext": Extension()})
    monkeypatch.setitem(vars(backends()["upstream"]), "reason", None)
    for name in ("upstream", "triton"):
        monkeypatch.setattr(backends()[name], "devices", ("cpu",))
    monkeypatch.setattr(_mmcv_launch, "GPU_TYPES", {"cpu"})
    monkeypatch.setattr(_launch, "find_kernel", Kernel)
    monkeypatch.setattr(custom_ops, "is_watched", lambda: False)
    monkeypatch.setattr(deferred_checks, "DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(deferred_checks, "_boards", {})
    monkeypatch.setattr(
        torch.Tensor, "tolist", counted(torch.Tensor.tolist, lambda _: {"waits": 1})
    )
    counts.counted = counted
    _find_candidates.cache_clear()
    with compat.use_backend(None), torch.no_grad():
        yield counts
    _find_candidates.cache_clear()


def costs_of(counts, function, *args):
    counts.seen.clear()
    with counts:
        function(*args)
    return counts.seen.copy()


def original(file, name):
    spec = spec_from_file_location("mmcv.ops._original", mmcv_ops() / f"{file}.py")
    module = module_from_spec(spec)
    with patch.object(import_module("mmcv.utils.ext_loader"), "load_ext"):
        spec.loader.exec_module(module)
    module.ext_module = mmcv["_ext"]
    return getattr(module, name)


def boxes(*shape):
    return torch.rand(*shape, 4) + torch.tensor([0, 0, 2, 2])


def indices(end, *shape):
    return torch.randint(end, shape, dtype=torch.int32)


MAPS, CLOUD = torch.randn(1, 4, 5, 6), torch.rand(1, 40, 3)
ROIS = torch.tensor([[0, 1, 1, 4, 4.0]])
# Each function's file, its arguments, and the calls that its corrections may add.
CALLS = {
    "nms": ("nms", (boxes(9), torch.rand(9), 0.5), 0),
    "batched_nms": (
        "nms",
        (boxes(90), torch.rand(90), torch.arange(90) % 80, {"iou_threshold": 0.5}),
        0,
    ),
    "sigmoid_focal_loss": ("focal_loss", (torch.randn(30, 4), indices(5, 30).long()), 0),
    "border_align": ("border_align", (MAPS, boxes(1, 30), 2), 0),
    "roi_align": ("roi_align", (MAPS, ROIS, 2), 0),
    "three_nn": ("three_nn", (CLOUD, CLOUD), 0),
    "three_interpolate": (
        "three_interpolate",
        (CLOUD.mT.contiguous(), indices(40, 1, 40, 3), CLOUD),
        0,
    ),
    "ball_query": ("ball_query", (0, 0.5, 2, CLOUD, CLOUD), 0),
}


@pytest.mark.oracle("mmcv")
@pytest.mark.parametrize("name", CALLS)
def test_no_more_waits_sorts_or_calls_than_mmcv(counts, name):
    file, args, corrections = CALLS[name]
    getattr(ops, name)(*args)  # The first call sets the deferred checks up.
    ours = costs_of(counts, getattr(ops, name), *args)
    theirs = costs_of(counts, original(file, name), *args)
    assert ours["calls"] > 0
    assert ours <= theirs + Counter(calls=corrections)


@pytest.mark.oracle("mmcv")
@pytest.mark.parametrize("name", ["sigmoid_focal_loss", "border_align", "roi_align"])
def test_features_in_float16_are_not_copied_to_float32(counts, name):
    features, *others = CALLS[name][1]
    assert costs_of(counts, getattr(ops, name), features.half(), *others)["widened"] == 0


TURNED, CURVES = torch.tensor([[0, 2, 2, 3, 2, 0.5]]), torch.arange(17.0)[None] / 4
ROWS, CELLS, BOX = torch.randn(40, 4), indices(2, 40, 3), torch.tensor([[0.0, 0, 0, 2, 2, 1, 0]])
PLACES = torch.rand(9, 8).argsort(0).int().view(1, 3, 3, 8) + 1
KERNELS, SCORES = torch.randn(1, 20, 2, 3), torch.randn(1, 20, 3, 2)
WEIGHT, OFFSETS = torch.randn(4, 4, 3, 3), torch.randn(1, 18, 5, 6)
FILTERS, MASKS, STACKED = WEIGHT[:, :, None], torch.rand(1, 9, 5, 6), ROWS[None]
FEATURES = MAPS, ROWS, KERNELS, SCORES, FILTERS, OFFSETS, STACKED
# The calls that no Triton kernel takes. Each has its file, its arguments, the launches that it adds
# to mmcv's in forward, and its copies in float32 of features in float16.
MMCVS_ALONE = [
    ("roi_pool", (MAPS, ROIS, 2), 18, 1),
    ("prroi_pool", (MAPS, ROIS, (2, 2)), 13, 1),
    ("roi_align_rotated", (MAPS, TURNED, 2, 1.0, 2), 9, 1),
    ("roi_align_rotated", (MAPS, TURNED, 2, 1.0, 0), 12, 1),
    ("riroi_align_rotated", (MAPS, TURNED, 2, 1.0, 2, 4), 9, 1),
    ("bezier_align", (MAPS, CURVES, 2, 1.0, 0, True), 14, 1),
    ("deform_roi_pool", (MAPS, ROIS, None, 2), 12, 1),
    ("deform_roi_pool", (MAPS, ROIS, torch.ones(1, 2, 2, 2), 2), 18, 1),
    ("rotated_feature_align", (MAPS, torch.rand(1, 5, 6, 5), 1.0, 1), 1, 1),
    ("carafe", (MAPS, MASKS, 3, 1, 1), -4, 1),
    ("correlation", (MAPS, MAPS), 0, 2),
    ("tin_shift", (MAPS, indices(2, 1, 1)), 1, 0),
    ("active_rotated_filter", (FILTERS, PLACES), 23, 0),
    ("assign_score_withk", (SCORES, KERNELS, KERNELS, indices(20, 1, 20, 3).long()), 13, 3),
    ("dynamic_scatter", (ROWS, CELLS, "max"), 4, 0),
    ("dynamic_scatter", (ROWS, CELLS, "mean"), 0, 1),
    ("roiaware_pool3d", (BOX, CLOUD[0], ROWS), 5, 1),
    ("roipoint_pool3d", (CLOUD, STACKED, BOX[None]), 2, 1),
    ("modulated_deform_conv2d", (MAPS, OFFSETS, MASKS, WEIGHT, torch.ones(4), 1, 1), 1, 0),
]
FILES = {"dynamic_scatter": "scatter_points", "modulated_deform_conv2d": "modulated_deform_conv"}
LAYERS = {
    "correlation": ("Correlation", ()),
    "roiaware_pool3d": ("RoIAwarePool3d", (2, 8)),
    "roipoint_pool3d": ("RoIPointPool3d", (4,)),
}


def ours_and_theirs(name):
    if name not in LAYERS:
        return getattr(ops, name), original(FILES.get(name, name), name)
    layer, settings = LAYERS[name]
    return getattr(ops, layer)(*settings), original(name, layer)(*settings)


@pytest.mark.oracle("mmcv")
@pytest.mark.parametrize(("name", "args", "added", "copies"), MMCVS_ALONE)
def test_what_the_ops_that_only_mmcv_has_add(counts, name, args, added, copies):
    ours, theirs = ours_and_theirs(name)
    halves = [arg.half() if any(arg is each for each in FEATURES) else arg for arg in args]
    with patch.object(torch.Tensor, "is_cuda", True):  # mmcv's Python asks.
        direct = costs_of(counts, theirs, *args)
    with compat.use_backend("upstream"):
        ours(*args)
        costs, in_float16 = (costs_of(counts, ours, *given) for given in (args, halves))
    assert (costs["calls"] - direct["calls"], in_float16["widened"]) == (added, copies)
    assert costs["waits"] == direct["waits"]


@pytest.mark.oracle("mmcv")
@pytest.mark.parametrize(("name", "args"), [call[:2] for call in MMCVS_ALONE[1:7]])
def test_screening_rois_adds_nothing_to_backward(counts, name, args):
    def backward_calls(function):
        pooled = function(MAPS.clone().requires_grad_(), *args[1:])
        return costs_of(counts, pooled.backward, torch.ones_like(pooled))["calls"]

    with compat.use_backend("upstream"), torch.enable_grad():
        ours, theirs = ours_and_theirs(name)
        calls = backward_calls(ours)
        with patch.object(torch.Tensor, "is_cuda", True):
            assert calls <= backward_calls(theirs)


@pytest.mark.oracle("spconv")
def test_a_backbone_waits_only_where_spconv_must_and_adds_nothing_to_its_layers(
    counts, monkeypatch
):
    """spconv waits for the number of each strided layer's outputs, and more in its sorts."""
    sites = torch.tensor([[0, 20, 3, 3], [0, 21, 3, 4], [0, 20, 3, 3]], dtype=torch.int32)
    voxels = spconv.SparseConvTensor(torch.ones(3, 4), sites, [41, 8, 8], 1)
    network = backbones.build("VoxelBackBone8x", spconv).eval()
    layers = [layer for layer in network.modules() if hasattr(layer, "subm")]
    real = import_module("spconv.pytorch.ops")
    for name in ("get_indice_pairs", "indice_conv"):
        monkeypatch.setattr(real, name, counts.counted(getattr(real, name), lambda *_: {}))
    with compat.trace() as trace:
        costs = costs_of(counts, network, voxels)
    ran = [call.backend for call in trace.calls if call.op == "sparse_conv"]
    assert ran == ["triton"] * 3 + ["upstream", "upstream", "triton"] * 3
    assert (costs["waits"], costs["sorts"]) == (sum(not layer.subm for layer in layers), 1)
