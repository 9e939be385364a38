"""The `upstream` backend over a stand-in for an mmcv that was compiled for the NPU."""

import runpy
from pathlib import Path

import pytest
import torch
from torch_npu._calls.kernel import on_device, require

import compat
from compat._ops import all_ops
from compat.backends.upstream._libraries import mmcv, spconv
from compat.dispatch import Draw, _op, backends
from compat.dispatch._checking.parity import Case, mismatches

STAND_IN = runpy.run_path(str(Path(__file__).parents[2] / "upstream" / "mmcv_stand_in.py"))
OPS, right = all_ops(), STAND_IN["right"]
# Each op's sample, and the C++ function that a build must have for it.
SERVED = {
    "active_rotated_filter": ("turned", "active_rotated_filter_backward_npu"),
    "ball_query": ("shell", "ball_query_forward_npu"),
    "chamfer_distance": ("clouds", "chamfer_distance_forward_npu"),
    "deform_roi_pool": ("unmoved", "deform_roi_pool_backward_npu"),
    "deformable_attention": (
        next(iter(OPS["deformable_attention"].samples)),
        "ms_deform_attn_backward_npu",
    ),
    "group_points": ("groups", "group_points_backward_npu"),
    "nms": ("labelled", "nms_npu"),
    "psa_mask": ("collect", "psamask_backward_npu"),
    "roi_align": ("plain", "roi_align_backward_npu"),
    "roi_pool": ("plain", "roi_pool_forward_npu"),
    "rotated_feature_align": ("corners", "rotated_feature_align_backward_npu"),
    "sigmoid_focal_loss": ("weighted", "sigmoid_focal_loss_backward_npu"),
    "three_interpolate": ("some", "three_interpolate_backward_npu"),
    "voxelize": ("capped", "hard_voxelize_forward_npu"),
}
FUNCTIONS = [function for _, function in SERVED.values()]
NEWER_ATTENTION = "aclnnMultiScaleDeformableAttentionGrad"


class Kernels(STAND_IN["Extension"]):
    """Where the NPU's differ from CUDA's."""

    is_newer = False

    def nms(self, boxes, scores, iou_threshold, offset):
        require((boxes[:, 2:] - boxes[:, :2] + offset > 0).all(), "every box has an area")
        kept = super().nms(boxes, scores, iou_threshold, offset)
        return kept[scores[kept] > 0]

    def sigmoid_focal_loss_forward(self, input, target, *rest, **options):
        require(target.max() < input.shape[1], "the targets become one-hot")
        return super().sigmoid_focal_loss_forward(input, target, *rest, **options)

    def ms_deform_attn_forward(self, value, shapes, starts, locations, weights, im2col_step):
        heads, depth, points = *value.shape[2:], weights.shape[4]
        require(4 <= heads <= 8 and 32 <= depth <= 256 and 4 <= points <= 8, "the sizes")
        require(shapes.dtype == starts.dtype == torch.int32, "the newer backward does not cast")
        return right(
            "deformable_attention", value, shapes.long(), starts.long(), locations, weights
        )

    def ms_deform_attn_backward(
        self, value, shapes, starts, locations, weights, grad, *sums, **step
    ):
        def attend(value, *samples):
            return self.ms_deform_attn_forward(value, shapes, starts, *samples, **step)

        if not self.is_newer:
            sums = sums[0], sums[1].view(*weights.shape[:4], 2, -1).mT, sums[2]
        STAND_IN["add_gradients"](attend, [value, locations, weights], grad, sums)


class Build:
    def __init__(self, binary, names):
        self.__file__, self.kernels = str(binary), Kernels()
        self.kernels.is_newer = NEWER_ATTENTION in names
        symbols = [f"_Z{len(name)}{name}N2at6TensorE" if "_" in name else name for name in names]
        binary.write_text("\0".join(symbols))

    def __getattr__(self, name):
        def call(*args, **options):
            assert all(arg.is_contiguous() for arg in args if torch.is_tensor(arg))
            return getattr(self.kernels, name)(*args, **options)

        def voxelize(points, size, bounds, voxels, cells, counts, filled, **options):
            """Three of its tensors stay on the host."""
            run = on_device(lambda rows, *rest: call(rows, size, bounds, *rest, filled, **options))
            run(points, voxels, cells, counts)

        return voxelize if name == "hard_voxelize_forward" else on_device(call)


@pytest.fixture
def install(monkeypatch, tmp_path, first_use):
    def install(*names):
        monkeypatch.setitem(vars(mmcv), "reason", None)
        monkeypatch.setitem(vars(backends()["upstream"]), "reason", None)
        monkeypatch.setattr(mmcv, "_modules", {"_ext": Build(tmp_path / "_ext.so", names)})
        _op._find_candidates.cache_clear()

    yield install
    _op._find_candidates.cache_clear()


def call(op, sample):
    return OPS[op].function(*OPS[op].samples[sample](Draw(torch.float32, "npu")))


@pytest.mark.parametrize("op", SERVED)
def test_values_and_gradients_after_the_self_check(install, op):
    install(*FUNCTIONS)
    assert list(mismatches(Case(OPS[op], SERVED[op][0], "upstream", torch.float32, "npu"))) == []


def test_the_newer_layout_of_attentions_gradient(install):
    install(*FUNCTIONS, NEWER_ATTENTION)
    op = OPS["deformable_attention"]
    assert list(mismatches(Case(op, SERVED[op.name][0], "upstream", torch.float16, "npu"))) == []


@pytest.mark.parametrize("op", SERVED)
def test_a_build_without_the_kernel_is_declined(install, op):
    sample, function = SERVED[op]
    install(*set(FUNCTIONS) - {function})
    with (
        compat.use_backend("upstream"),
        pytest.raises(compat.BackendError, match=f"without {function}"),
    ):
        call(op, sample)


def test_every_other_kernel_declines_an_npu(install, monkeypatch):
    install(*FUNCTIONS)
    monkeypatch.setitem(vars(spconv), "reason", None)
    for name, kernel in backends()["upstream"].kernels.items():
        if name not in SERVED and kernel.needs in (mmcv, spconv):
            with (
                compat.use_backend("upstream"),
                pytest.raises(compat.BackendError, match=r"it needs a GPU(?!.*NPU)"),
            ):
                call(name, next(iter(OPS[name].samples)))


def test_it_serves_what_ascend_lacks_and_no_more(install):
    install(*FUNCTIONS)
    with compat.trace() as trace:
        call("nms", "plain")
        call("roi_align", "plain")
    assert [each.backend for each in trace.calls] == ["upstream", "ascend"]
