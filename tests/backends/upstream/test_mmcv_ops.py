"""Our calls into mmcv's ops, over a stand-in for a CUDA build."""

import inspect
import re
import runpy
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import compat
from compat._base import deferred_checks as _deferred
from compat._ops import all_ops
from compat._ops.conv import deformable
from compat.backends.upstream import _mmcv_launch
from compat.backends.upstream._libraries import mmcv
from compat.dispatch import BackendError, Draw, Op, backends, use_backend
from compat.dispatch._checking import trial
from compat.dispatch._checking.parity import Case, mismatches, run

pytestmark = pytest.mark.only_backend("upstream")

STAND_IN = runpy.run_path(str(Path(__file__).with_name("mmcv_stand_in.py")))
AWKWARD = runpy.run_path(str(Path(__file__).with_name("mmcv_calls.py")))
Extension, Strict = STAND_IN["Extension"], STAND_IN["Strict"]
KERNELS = backends()["upstream"].kernels
OPS = [name for name in KERNELS if KERNELS[name].needs is mmcv and name != "deformable_attention"]
DECLINED = {
    "bias_act": {"clamped"},
    "deform_roi_pool": {"plain"},
    "roi_align": {"strided"},
    "voxelize": {"plane", "fine"},
}
READS = {"border_align": 1, "nms": 1, "sigmoid_focal_loss": 1}


@pytest.fixture
def kernels(backend, add_backend, monkeypatch):
    monkeypatch.setitem(vars(mmcv), "reason", None)
    monkeypatch.setattr(mmcv, "_modules", {"_ext": Strict()})
    monkeypatch.setattr(_mmcv_launch, "GPU_TYPES", {"cpu"})
    monkeypatch.setattr(_deferred, "_boards", {})
    on_a_cpu = add_backend("on_a_cpu")
    for name in OPS:
        # Without a library, it is held to the tolerance of our own kernels.
        on_a_cpu.kernels[name] = replace(
            KERNELS[name], needs=None, checks_indices=False, uses_tf32=None
        )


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


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("bias_act", "lrelu"),
        ("filtered_lrelu", "fixed_taps"),
        ("group_points", "groups"),
        ("upfirdn2d", "up"),
    ],
)
def test_the_float16_kernels_meet_a_vendors_tolerance(kernels, add_backend, name, sample):
    add_backend("as_a_vendor").kernel(name, needs=mmcv)(KERNELS[name].run)
    assert list(mismatches(Case(all_ops()[name], sample, "as_a_vendor", torch.float16))) == []


@pytest.mark.parametrize("name", ["group_points", "three_interpolate"])
def test_a_stray_index_gives_nan_and_a_later_error(kernels, monkeypatch, name):
    op = all_ops()[name]
    features, indices, *rest = next(iter(op.samples.values()))(Draw(torch.float32))
    expected = KERNELS[name].run(features, indices, *rest).detach()
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {"cpu"})
    indices[1, 2], expected[1, :, 2] = features.shape[2], torch.nan
    indices[0, 1], expected[0, :, 1] = -1, torch.nan
    torch.testing.assert_close(
        KERNELS[name].run(features, indices, *rest), expected, equal_nan=True
    )
    with pytest.raises(ValueError, match="outside the points"):
        compat.synchronize()


@pytest.mark.parametrize(
    ("name", "huge", "options"),
    [
        ("roi_align", [0, 0, 0, 1e9, 1e9], (0, "avg", True)),
        ("prroi_pool", [0, 0, 0, 1, 1e5], ()),
        ("roi_align_rotated", [0, 1, 1, 1e5, 1, 0], (0, True, False)),
        ("bezier_align", [place * 1e4 for place in range(17)], (0, True)),
    ],
)
def test_an_roi_that_would_hang_gives_nan_and_a_later_error(kernels, name, huge, options):
    rois = torch.tensor([huge, huge])
    rois[1].clamp_(max=1)
    with use_backend("on_a_cpu"):
        pooled = all_ops()[name].function(torch.ones(1, 1, 2, 2), rois, 1, 1, *options)
    assert pooled.isnan().flatten().tolist() == [True, False]
    with pytest.raises(ValueError, match="too large"):
        compat.synchronize()


ROI_OPS = [name for name in OPS if "roi_" in name and KERNELS[name].checks_indices]


@pytest.fixture
def unguarded(kernels, monkeypatch):
    """The RoI kernels get their images unchecked, as on a GPU."""
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {"cpu"})
    own = backends()["on_a_cpu"].kernels
    own.update({name: replace(own[name], checks_indices=True) for name in ROI_OPS})


def roi_sample(name):
    sample = "unmoved" if name == "deform_roi_pool" else "plain"
    maps, rois, *rest = all_ops()[name].samples[sample](Draw(torch.float32))
    return maps, rois.detach(), *rest


@pytest.mark.parametrize("name", ROI_OPS)
@pytest.mark.parametrize("image", [-0.5, 2, torch.nan])
def test_an_roi_without_an_image_gives_nan_and_no_gradient(unguarded, name, image):
    maps, rois, *rest = roi_sample(name)
    rois[0, 0] = 1.9
    strays = rois.clone()
    strays[1, 0] = image
    with use_backend("reference"):
        expected = all_ops()[name].function(maps, rois, *rest)
        expected = expected.index_fill(0, torch.tensor(1), torch.nan)
    with use_backend("on_a_cpu"):
        actual = all_ops()[name].function(maps, strays, *rest)
    grads = [torch.autograd.grad(y, maps, torch.ones_like(y)) for y in (actual, expected)]
    torch.testing.assert_close((actual, grads[0]), (expected, grads[1]), equal_nan=True)
    with pytest.raises(ValueError, match=f"{name}: an RoI names an image outside"):
        compat.synchronize()


def self_check_of(name, args, monkeypatch):
    """What the self-check finds of a call, on the arguments that the op gives its kernel."""
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(Op, "dispatch", lambda op, *given, guard=None: calls.append(given))
        all_ops()[name].function(*args)
    return trial.check(all_ops()[name], "on_a_cpu", *calls, trains=True, seed=0)


@pytest.mark.parametrize("name", ROI_OPS)
def test_a_call_with_unchecked_images_can_be_self_checked(unguarded, monkeypatch, name):
    assert self_check_of(name, roi_sample(name), monkeypatch) is trial.Outcome.PASSED


def test_float16_offsets_convolve_in_float16_and_are_not_set_aside(kernels, monkeypatch):
    normal, launch, dtypes = AWKWARD["normal"], _mmcv_launch._launch, set()
    x, offset, weight = normal(1, 2, 3, 200), normal(1, 18, 3, 200).half(), normal(2, 2, 3, 3)
    args = x.requires_grad_(), offset, None, weight, normal(2), 1, 1, 1, 1, 1

    def noted(name, *tensors, **options):
        dtypes.update(tensor.dtype for tensor in tensors)
        return launch(name, *tensors, **options)

    def checked():
        with monkeypatch.context() as patch:
            patch.setattr(deformable, "autocast_dtype", lambda *_: torch.float16)
            return self_check_of("deform_conv", args, monkeypatch)

    monkeypatch.setattr(_mmcv_launch, "_launch", noted)
    with use_backend("on_a_cpu"), torch.autocast("cpu", torch.float16):
        deformable.deform_conv(*args).sum().backward()
    assert (dtypes, x.grad.dtype) == ({torch.float16}, torch.float32)
    assert isinstance(checked(), trial.Outcome)
    monkeypatch.setattr(trial, "rounds_positions", {})
    assert "off" in checked()


def first_backend(name):
    op = all_ops()[name]
    with use_backend(None), compat.trace() as trace:
        op.function(*next(iter(op.samples.values()))(Draw(torch.float32)))
    return trace.calls[0].backend


def test_under_autocast_it_convolves_only_what_triton_leaves(kernels, add_backend, monkeypatch):
    monkeypatch.delitem(backends()["cpu"].kernels, "deform_conv")
    with torch.autocast("cpu"):
        assert first_backend("deform_conv") == "on_a_cpu"
    later = add_backend("as_triton", priority=200)
    later.kernel("deform_conv")(backends()["reference"].kernels["deform_conv"].run)
    assert first_backend("deform_conv") == "on_a_cpu"
    with torch.autocast("cpu"):
        assert first_backend("deform_conv") == "as_triton"


def test_the_quadratic_voxels_are_passed_over(kernels):
    assert first_backend("voxelize") != "on_a_cpu"


@pytest.mark.parametrize("name", sorted({*OPS} - {"voxelize"}))
def test_what_reads_values_around_mmcvs_kernels(kernels, monkeypatch, name):
    """Each such read would wait for a GPU, and break a CUDA graph."""

    def unobserved(*args, **options):
        before = len(reads)
        result = launch(*args, **options)
        del reads[before:]
        return result

    def observed(method):
        return lambda *args, **options: reads.append(method) or method(*args, **options)

    op, reads, launch = all_ops()[name], [], _mmcv_launch._launch
    sample = next(each for each in op.samples if each not in {"empty", *DECLINED.get(name, ())})
    args = op.samples[sample](Draw(torch.float32))
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(_mmcv_launch, "_launch", unobserved)
    for method in ("__bool__", "__float__", "__int__", "item", "tolist", "nonzero"):
        monkeypatch.setattr(torch.Tensor, method, observed(getattr(torch.Tensor, method)))
    with use_backend("on_a_cpu"):
        op.function(*args)
    assert len(reads) <= READS.get(name, 0)


@pytest.mark.parametrize("sample", ["filtered", "fixed_taps"])
def test_stylegans_ops_have_second_derivatives(kernels, sample):
    def penalty_gradients(chosen):
        x, *rest = args = op.samples[sample](Draw(torch.float32))
        with use_backend(chosen):
            (slope,) = torch.autograd.grad(op.function(*args).square().sum(), x, create_graph=True)
        return torch.autograd.grad(
            slope.square().sum(), [x, *(t for t in rest[:3] if t.requires_grad)]
        )

    op = all_ops()["filtered_lrelu"]
    torch.testing.assert_close(
        *map(penalty_gradients, ("on_a_cpu", "reference")), rtol=1e-4, atol=0
    )


@pytest.mark.parametrize(("name", "args"), AWKWARD["CALLS"])
def test_calls_that_mmcv_alone_would_get_wrong(kernels, name, args):
    actual, expected = (AWKWARD["results"](name, args, each) for each in ("on_a_cpu", "reference"))
    torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


def test_the_classes_of_a_detector_take_one_call(kernels):
    boxes, labels = AWKWARD["crowded_boxes"](), torch.arange(300) % 80
    AWKWARD["results"]("nms", (boxes, torch.ones(300), labels, 0.5), "on_a_cpu")
    assert mmcv["_ext"].calls == ["nms"]


@pytest.mark.parametrize(
    ("name", "sample", "calls"),
    [
        ("carafe", "plain", {"carafe_forward", "carafe_backward"}),
        ("filtered_lrelu", "fixed_taps", {"filtered_lrelu"}),
        ("points_in_boxes_part", "scene", {"points_in_boxes_part_forward"}),
    ],
)
def test_the_quick_kernels_are_used(kernels, name, sample, calls):
    run(Case(all_ops()[name], sample, "on_a_cpu", torch.float32))
    assert set(mmcv["_ext"].calls) == calls


@pytest.mark.parametrize("name", OPS)
def test_each_launch_selects_its_tensors_device(kernels, monkeypatch, name):
    launches, guarded = mmcv["_ext"].calls, []

    @contextmanager
    def device_of(tensor):
        before = len(launches)
        yield
        guarded.extend(launches[before:])

    monkeypatch.setattr(torch.cuda, "device_of", device_of)
    for sample in all_ops()[name].samples:
        with suppress(BackendError):
            run(Case(all_ops()[name], sample, "on_a_cpu", torch.float32))
    assert guarded == launches
    assert launches or name == "voxelize"


@pytest.mark.parametrize("name", ["bezier_align", "bias_act", "upfirdn2d", "filtered_lrelu"])
def test_what_mmcv_1_lacks_is_declined(kernels, monkeypatch, name):
    old = Strict("bezier_align_forward", "bezier_align_backward", "bias_act", "filtered_lrelu")
    monkeypatch.setattr(mmcv, "_modules", {"_ext": old})
    op = all_ops()[name]
    with pytest.raises(BackendError, match="too old"):
        run(Case(op, next(iter(op.samples)), "on_a_cpu", torch.float32))


@pytest.mark.parametrize(
    ("name", "args", "reason"),
    [
        (
            "sigmoid_focal_loss",
            (torch.tensor([[20.0]]), torch.tensor([1]), 2, 0.25, None, "sum"),
            "logits from -80 to 12",
        ),
        (
            "border_align",
            (torch.full((1, 4, 2, 2), torch.nan), torch.ones(1, 1, 4), 1),
            "finite features",
        ),
        ("nms", (torch.ones(1, 4).double(), torch.ones(1), None, 0.5), "no float64"),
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
