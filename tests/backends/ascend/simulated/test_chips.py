"""Which of mx_driving's kernels each chip gets."""

import json

import mx_driving
import pytest
import torch
from torch_npu import simulator

import compat
from compat._base.devices import product_of
from compat._ops import all_ops
from compat.dispatch import Draw

OPS = all_ops()
A5 = "Ascend950PR_9599"
IN_LATER_RELEASES = [
    ("assign_score_withk", "some"),
    ("box_iou_rotated", "table"),
    ("deform_conv", "masked"),
    ("deform_conv", "plain"),
    ("dynamic_scatter", "max"),
    ("furthest_point_sample", "some"),
    ("furthest_point_sample_with_dist", "some"),
    ("group_points", "groups"),
    ("knn", "several"),
    ("points_in_boxes_part", "finite"),
    ("roi_align", "plain"),
    ("roi_align_rotated", "strided"),
    ("sparse_conv", "inverse"),
    ("voxel_cells", "finite"),
]


def sample(op, name, device="cpu"):
    return OPS[op].samples[name](Draw(torch.float32, device))


def refused(op, name, reason):
    with compat.use_backend("ascend"), pytest.raises(compat.BackendError, match=reason):
        OPS[op].function(*sample(op, name, "npu"))


@pytest.mark.parametrize(
    ("chip", "product"),
    [
        ("Ascend910B", None),
        ("Ascend910ProB", None),
        ("Ascend310P3", None),
        ("Ascend910B1", "A2"),
        ("Ascend910B2C", "A2"),
        ("Ascend910B4-1", "A2"),
        ("Ascend910_9391", "A3"),
        ("Ascend910_9599", "A5"),
        (A5, "A5"),
    ],
)
def test_a_chips_name_gives_its_generation(chip, product):
    with simulator.chip(chip):
        assert product_of(torch.device("npu")) == product


@pytest.mark.parametrize(("op", "name"), IN_LATER_RELEASES)
def test_a_950_runs_what_its_release_has_built(agrees, monkeypatch, tmp_path, op, name):
    with simulator.chip(A5):
        agrees(op, *sample(op, name))
        folder = tmp_path / "packages/vendors/customize/op_impl/ai_core/tbe/kernel/config/ascend950"
        folder.mkdir(parents=True)
        (folder / "binary_info_config.json").write_text(json.dumps({"HardVoxelize": {}}))
        monkeypatch.setattr(mx_driving, "__file__", str(tmp_path / "__init__.py"))
        refused(op, name, "this mx_driving has no .* for the 950")


def test_what_a_950_is_not_given():
    with simulator.chip(A5):
        refused("three_interpolate", "some", "needs a 910B or 910C")


@pytest.mark.parametrize("chip", ["Ascend910B", "Ascend310P3"])
@pytest.mark.parametrize(("op", "name"), [("sigmoid_focal_loss", "mean"), ("knn", "several")])
def test_older_chips_have_none_of_mmcvs_ops(chip, op, name):
    with simulator.chip(chip):
        refused(op, name, "needs a 910B, 910C or 950")


def test_the_first_generation_has_no_attention():
    with simulator.chip("Ascend910B"):
        refused("deformable_attention", "odd", "needs a 310P, 910B, 910C or 950")


@pytest.mark.parametrize("frozen", [False, True])
def test_a_310p_keeps_attention_that_needs_no_gradient(frozen):
    attend, args = OPS["deformable_attention"].function, sample("deformable_attention", "odd")
    placed = [arg if arg is None else (arg.detach() if frozen else arg).npu() for arg in args]
    with simulator.chip("Ascend310P3"):
        refused("deformable_attention", "odd", "no gradient on a 310P")
        with compat.strict(), torch.set_grad_enabled(frozen), compat.trace() as trace:
            actual = attend(*placed)
    assert trace.calls[-1].backend == "ascend"
    torch.testing.assert_close(actual.cpu(), attend(*args))
