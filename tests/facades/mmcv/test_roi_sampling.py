"""mmcv's RoI layers: their state and keywords, and strided, wild, empty and bad input."""

import math

import pytest
import torch
from torch.testing import assert_close

from compat.backends._shared.scatter import row_sums as _row_sums
from compat.backends._shared.scatter import segments as _segments
from compat.backends.reference.rois import _bins as _roi_bins
from compat.mmcv.ops.bezier_align import BezierAlign
from compat.mmcv.ops.border_align import border_align
from compat.mmcv.ops.carafe import CARAFE
from compat.mmcv.ops.correlation import Correlation
from compat.mmcv.ops.deform_roi_pool import (
    DeformRoIPool,
    DeformRoIPoolPack,
    ModulatedDeformRoIPoolPack,
    deform_roi_pool,
)
from compat.mmcv.ops.point_sample import SimpleRoIAlign, point_sample
from compat.mmcv.ops.prroi_pool import PrRoIPool
from compat.mmcv.ops.riroi_align_rotated import RiRoIAlignRotated, riroi_align_rotated
from compat.mmcv.ops.roi_align import RoIAlign, roi_align
from compat.mmcv.ops.roi_align_rotated import RoIAlignRotated
from compat.mmcv.ops.roi_pool import RoIPool, roi_pool
from compat.mmcv.ops.rotated_feature_align import rotated_feature_align

from ...ops.rois.helpers import CURVED, ROTATED, SIZE, UPRIGHT, assert_same_with_gradient, double


@pytest.fixture
def maps():
    return torch.randn(2, 4, 5, 6, dtype=torch.float64, requires_grad=True)


LAYERS = {
    "align": (RoIAlign(SIZE, 0.5), UPRIGHT),
    "align_max": (RoIAlign(SIZE, 0.5, pool_mode="max"), UPRIGHT),
    "align_fixed": (RoIAlign(SIZE, 0.5, 2, aligned=False), UPRIGHT),
    "simple": (SimpleRoIAlign(SIZE, 0.5), UPRIGHT),
    "pool": (RoIPool(SIZE, 0.5), UPRIGHT),
    "precise": (PrRoIPool(SIZE, 0.5), UPRIGHT),
    "deform": (DeformRoIPool(SIZE, 0.5), UPRIGHT),
    "rotated": (RoIAlignRotated(SIZE, 0.5), ROTATED),
    "invariant": (RiRoIAlignRotated(SIZE, 0.5, num_orientations=4), ROTATED),
    "bezier": (BezierAlign(SIZE, 0.5, 0), CURVED),
}
every_layer = pytest.mark.parametrize(("layer", "rows"), LAYERS.values(), ids=LAYERS)


@pytest.mark.parametrize(
    ("pack", "share", "heads"),
    [(DeformRoIPoolPack, 1, []), (ModulatedDeformRoIPoolPack, 0.5, ["mask_fc.0", "mask_fc.2"])],
)
def test_packs_start_as_roi_align(maps, pack, share, heads, backend):
    layer, rois = pack(SIZE, 4, 8, 0.5).double(), double(UPRIGHT)
    heads = ["offset_fc.0", "offset_fc.2", "offset_fc.4", *heads]
    assert list(layer.state_dict()) == [f"{h}.{p}" for h in heads for p in ("weight", "bias")]
    assert_close(layer(maps, rois), share * roi_align(maps, rois, SIZE, 0.5))
    assert layer(maps, rois[:0]).shape == (0, 4, *SIZE)


@every_layer
def test_strides_and_mixed_precision_change_nothing(layer, rows, backend):
    x, rois = torch.randn(2, 4, 5, 6).half(), torch.tensor(rows)
    expected = layer(x.float(), rois).half()
    with torch.autocast("cpu"):
        actual = layer(x.contiguous(memory_format=torch.channels_last), rois.T.contiguous().T)
    assert torch.equal(actual, expected)
    assert actual.is_contiguous()


@every_layer
def test_wild_rois_stay_finite_and_leave_the_others_alone(layer, rows, backend):
    x, good = torch.randn(2, 4, 5, 6, requires_grad=True), torch.tensor(rows[:1])
    wild = [good, good * 0, -good]
    for value in (math.nan, math.inf, -math.inf, 1e30, -3e9, 1e5):
        wild += [good.index_fill(1, torch.tensor(c), value) for c in ([1], [3, 4], [-1])]
    rois = torch.cat(wild)
    rois[:, 0] = 1
    result = layer(x, rois)
    result.sum().backward()
    assert result.isfinite().all()
    assert x.grad.isfinite().all()
    assert_close(result[:1], layer(x, good))


@every_layer
def test_empty_inputs(maps, layer, rows, backend):
    rois = double(rows)
    assert layer(maps[:0], rois[:0]).shape == (0, 4, *SIZE)
    assert layer(maps[:, :0], rois).shape == (len(rows), 0, *SIZE)
    assert not layer(maps[:, :, :0], rois).any()
    assert not torch.autograd.grad(layer(maps, rois[:0]).sum(), maps)[0].any()


@every_layer
def test_chunks_and_the_accelerators_path_change_nothing(maps, layer, rows, backend, monkeypatch):
    expected = layer(maps, double(rows))
    monkeypatch.setattr(_roi_bins, "_CELLS", 20)
    monkeypatch.setattr(_row_sums, "_STEP", 64)
    monkeypatch.setattr(_row_sums, "_WITH_FUSED_BAGS", None)
    monkeypatch.setattr(_segments, "_WITHOUT_SCATTER_REDUCE", "cpu")
    assert_same_with_gradient(layer(maps, double(rows)), expected, maps)


def test_an_output_size_may_be_dynamic_in_a_compiled_program(maps):
    compiled = torch.compile(roi_align, dynamic=True, fullgraph=True, backend="eager")
    assert_close(compiled(maps, double(UPRIGHT), 3), roi_align(maps, double(UPRIGHT), 3))


@pytest.mark.parametrize("layer", [CARAFE(1, 4, 1), Correlation()], ids=["carafe", "correlation"])
@pytest.mark.torchscript
def test_layers_that_sample_by_a_second_map_can_be_traced(maps, layer):
    traced = torch.jit.trace(layer, (maps, maps.cos()), check_trace=False)
    assert_close(traced(-maps, maps.sin()), layer(-maps, maps.sin()))


@pytest.mark.torchscript
def test_a_fixed_sampling_ratio_can_be_traced(maps):
    layer, rois = RoIAlignRotated(SIZE, 0.5, 2), double(ROTATED)
    traced = torch.jit.trace(layer, (maps, rois), check_trace=False)
    assert_close(traced(-maps, rois), layer(-maps, rois))


@every_layer
def test_bad_rois_are_named(maps, layer, rows):
    rois = double(rows)
    for image in (2, -1, math.nan):
        rois[-1, 0] = image
        with pytest.raises(ValueError, match=rf"(rois|beziers)\[{len(rows) - 1}\] names image"):
            layer(maps, rois)
    with pytest.raises(ValueError, match=r"(rois|beziers) must have shape"):
        layer(maps, rois[:, 1:])
    with pytest.raises(TypeError, match=r"(input|features) must have dtype"):
        layer(maps.long(), rois)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("pool_mode", lambda x, rois: roi_align(x, rois, 2, pool_mode="sum")),
        ("output_size", lambda x, rois: roi_pool(x, rois, (2, 0))),
        ("offset", lambda x, rois: deform_roi_pool(x, rois, x, 2)),
        ("num_orientations", lambda x, _: riroi_align_rotated(x, double(ROTATED), 2, 1)),
        ("input", lambda x, rois: border_align(x[:, :3], x.new_ones(2, 1, 4), 2)),
        ("pool_size", lambda x, rois: border_align(x, x.new_ones(2, 1, 4), 0)),
        ("best_rbboxes", lambda x, rois: rotated_feature_align(x, rois)),
        ("points", lambda x, rois: rotated_feature_align(x, x.new_ones(60, 5), points=2)),
        ("points", lambda x, rois: point_sample(x, rois)),
    ],
)
def test_other_bad_arguments_are_named(maps, name, call):
    with pytest.raises(ValueError, match=f"^{name} must"):
        call(maps, double(UPRIGHT))


@pytest.mark.parametrize("layer", [RoIAlign, RoIAlignRotated])
def test_old_keywords(layer):
    with pytest.warns(DeprecationWarning, match="is now"):
        made = layer(out_size=7, spatial_scale=1, sample_num=2)
    assert (made.output_size, made.sampling_ratio) == ((7, 7), 2)
