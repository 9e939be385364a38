"""Our calls into mmcv's ops, over a stand-in for a CUDA build."""

import inspect
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from compat._ops import all_ops
from compat._parity import Case, mismatches
from compat.backends.upstream import _mmcv
from compat.backends.upstream._libraries import mmcv
from compat.dispatch import BackendError, Draw, backends, use_backend

pytestmark = pytest.mark.only_backend("upstream")

STAND_IN = runpy.run_path(str(Path(__file__).with_name("mmcv_stand_in.py")))
Extension, Strict = STAND_IN["Extension"], STAND_IN["Strict"]
KERNELS = backends()["upstream"].kernels
OPS = [name for name in KERNELS if KERNELS[name].needs is mmcv and name != "deformable_attention"]
DECLINED = {
    "active_rotated_filter": {"colliding"},
    "bias_act": {"clamped"},
    "deform_roi_pool": {"plain"},
    "roi_align": {"strided"},
    "voxelize": {"plane", "fine"},
}


@pytest.fixture
def kernels(backend, add_backend, monkeypatch):
    monkeypatch.setitem(vars(mmcv), "reason", None)
    monkeypatch.setattr(mmcv, "_modules", {"_ext": Strict()})
    monkeypatch.setattr(_mmcv, "unfit_device", lambda *_: ())
    on_a_cpu = add_backend("on_a_cpu")
    for name in OPS:
        on_a_cpu.kernel(name, declines=KERNELS[name].declines)(KERNELS[name].run)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_values_and_gradients(kernels, name, dtype):
    op, declined = all_ops()[name], set()
    for sample in op.samples:
        try:
            assert list(mismatches(Case(op, sample, "on_a_cpu", dtype))) == [], sample
        except BackendError:
            declined.add(sample)
    beyond = DECLINED.get(name, set())
    assert declined == beyond | (op.samples.keys() & {"empty", "no_points", "no_boxes"})


def test_stylegans_ops_have_second_derivatives(kernels):
    def penalty_gradients(chosen):
        x, *rest = args = op.samples["filtered"](Draw(torch.float32))
        with use_backend(chosen):
            (slope,) = torch.autograd.grad(op.function(*args).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *rest[:3]])

    op = all_ops()["filtered_lrelu"]
    torch.testing.assert_close(
        *map(penalty_gradients, ("on_a_cpu", "reference")), rtol=1e-4, atol=0
    )


def awkward_calls():
    nan, inf = torch.nan, torch.inf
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
            torch.rand(1, 2, 5, 5),
            torch.tensor([[0, 1, 1, 4, 4.0]]),
            torch.rand(1, 2, 2, 2),
            2,
            1,
            0,
            0.1,
        ),
    )
    ones = torch.ones(1, 1, 1, 1)
    yield "deform_conv", (ones, torch.full((1, 2, 1, 1), nan), None, ones, None, 1, 0, 1, 1, 1)


@pytest.mark.parametrize(("name", "args"), list(awkward_calls()))
def test_ties_and_values_that_are_not_finite(kernels, name, args):
    results = []
    for chosen in ("on_a_cpu", "reference"):
        with use_backend(chosen):
            results.append(all_ops()[name].function(*args))
    torch.testing.assert_close(*results, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "args", "reason"),
    [
        (
            "roi_align",
            (torch.ones(1, 1, 2, 2), torch.tensor([[0, 0, 0, 1e9, 1e9]]), 1, 1, 0, "avg", True),
            "huge",
        ),
        (
            "sigmoid_focal_loss",
            (torch.tensor([[20.0]]), torch.tensor([1]), 2, 0.25, None, "sum"),
            "inexact",
        ),
        (
            "border_align",
            (torch.full((1, 4, 2, 2), torch.nan), torch.ones(1, 1, 4), 1),
            "skips NaN",
        ),
        (
            "bezier_align",
            (torch.ones(1, 1, 2, 2), torch.arange(17.0)[None] * 1e4, 1, 1, 0, True),
            "huge",
        ),
        (
            "roipoint_pool3d",
            (*torch.ones(2, 1, 1, 3), torch.full((1, 1, 7), torch.inf), 1),
            "not finite",
        ),
        ("dynamic_scatter", (torch.tensor([[torch.nan]]), torch.tensor([[0]]), "max"), "skips NaN"),
        ("nms", (torch.ones(1, 4).double(), torch.ones(1), None, 0.5), "float32"),
    ],
)
def test_what_mmcv_gets_wrong_is_declined(kernels, name, args, reason):
    with use_backend("on_a_cpu"), pytest.raises(BackendError, match=reason):
        all_ops()[name].function(*args)


@pytest.mark.oracle("mmcv")
def test_the_stand_in_has_the_parameters_of_the_bindings(backend):
    bindings = (Path(find_spec("mmcv").origin).parent / "ops/csrc/pytorch/pybind.cpp").read_text()
    for name, entry in inspect.getmembers(Extension(), inspect.ismethod):
        binding = re.search(rf'm\.def\(\s*"{name}",[^;]*', bindings)[0]
        ours = list(inspect.signature(entry).parameters)
        if ours[-1] == "options":  # A backward passes on those that follow its forward's output.
            forward = getattr(Extension, re.sub("(coor_)?backward", "forward", name))
            names = list(inspect.signature(forward).parameters)
            ours[-1:] = names[names.index("output") + 1 :]
        assert ours == re.findall(r'arg\("(\w+)"\)', binding)
