"""Our calls into mmcv's ops, over a stand-in with the bindings' parameters and the GPU's habits."""

import inspect
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from compat._ops import all_ops
from compat._ops.voxelize import make_voxel_grid
from compat._parity import Case, mismatches
from compat.backends.upstream import _mmcv
from compat.backends.upstream._libraries import mmcv
from compat.dispatch import BackendError, backends, use_backend

pytestmark = pytest.mark.only_backend("upstream")

OPS = [
    "ball_query",
    "carafe",
    "deform_conv",
    "dynamic_scatter",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "group_points",
    "nms",
    "points_in_boxes_all",
    "points_in_boxes_part",
    "roi_align",
    "roi_pool",
    "sigmoid_focal_loss",
    "three_interpolate",
    "three_nn",
    "voxel_cells",
    "voxelize",
]


def right(name, *args):
    return backends()["reference"].kernels[name].run(*args)


def add_gradients(function, inputs, incoming, totals):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        grads = torch.autograd.grad(function(*leaves), leaves, incoming)
    for total, grad in zip(totals, grads, strict=True):
        total += grad


def furthest(distances_from, gaps, chosen):
    """One block of threads, each with its own places, and then a tree of comparisons."""
    count = gaps.shape[1]
    threads = min(1024, 1 << (count.bit_length() - 1))
    for sample, row in enumerate(chosen):
        for step in range(1, len(row)):
            gaps[sample] = gaps[sample].fmin(distances_from(sample, row[step - 1]))
            gap = gaps[sample].tolist()
            best = [max(range(t, count, threads), key=gap.__getitem__) for t in range(threads)]
            while half := len(best) // 2:
                pairs = zip(best[:half], best[half:], strict=True)
                best = [max(pair, key=gap.__getitem__) for pair in pairs]
            row[step] = best[0]


class Extension:
    def nms(self, boxes, scores, iou_threshold, offset):
        assert len(scores.unique()) == len(scores)
        assert not (boxes[:, 2:] - boxes[:, :2] + offset < 0).any()
        return right("nms", boxes, scores, None, iou_threshold, offset)

    def roi_align_forward(
        self,
        input,
        rois,
        output,
        argmax_y,
        argmax_x,
        aligned_height,
        aligned_width,
        spatial_scale,
        sampling_ratio,
        pool_mode,
        aligned,
    ):
        options = (aligned_height, aligned_width), spatial_scale, sampling_ratio, pool_mode == 0
        return output.copy_(
            right("roi_align", input, rois[:, 0].long(), rois[:, 1:], *options, aligned)
        )

    def roi_align_backward(
        self,
        grad_output,
        rois,
        argmax_y,
        argmax_x,
        grad_input,
        aligned_height,
        aligned_width,
        spatial_scale,
        sampling_ratio,
        pool_mode,
        aligned,
    ):
        options = aligned_height, aligned_width, spatial_scale, sampling_ratio, pool_mode, aligned
        rest = rois, torch.empty_like(grad_output), argmax_y, argmax_x, *options
        add_gradients(
            lambda x: self.roi_align_forward(x, *rest), [grad_input], grad_output, [grad_input]
        )

    def roi_pool_forward(
        self, input, rois, output, argmax, pooled_height, pooled_width, spatial_scale
    ):
        rest = rois[:, 0].long(), rois[:, 1:], (pooled_height, pooled_width), spatial_scale
        pixels = input.flatten(2)
        order = pixels.sort(descending=True, stable=True).indices
        ranks = pixels.shape[2] - order.argsort()
        best = right("roi_pool", ranks.view_as(input).float(), *rest).long().flatten(2)
        found = order[rest[0]].gather(2, (pixels.shape[2] - best) % pixels.shape[2])
        argmax.copy_(torch.where(best > 0, found, -1).view_as(argmax))

    def modulated_deform_conv_forward(
        self,
        input,
        weight,
        bias,
        ones,
        offset,
        mask,
        output,
        columns,
        kernel_h,
        kernel_w,
        stride_h,
        stride_w,
        pad_h,
        pad_w,
        dilation_h,
        dilation_w,
        group,
        deformable_group,
        with_bias,
    ):
        assert weight.shape[2:] == (kernel_h, kernel_w)
        assert offset.isfinite().all()
        window = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
        tensors = input, offset, mask, weight, bias if with_bias else None
        return output.copy_(
            right("deform_conv", *tensors, *window, group, deformable_group, input.dtype)
        )

    def modulated_deform_conv_backward(
        self,
        input,
        weight,
        bias,
        ones,
        offset,
        mask,
        columns,
        grad_input,
        grad_weight,
        grad_bias,
        grad_offset,
        grad_mask,
        grad_output,
        kernel_h,
        kernel_w,
        stride_h,
        stride_w,
        pad_h,
        pad_w,
        dilation_h,
        dilation_w,
        group,
        deformable_group,
        with_bias,
    ):
        window = kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w
        rest = torch.empty_like(grad_output), columns, *window, group, deformable_group, with_bias
        add_gradients(
            lambda x, w, o, m: self.modulated_deform_conv_forward(x, w, bias, ones, o, m, *rest),
            [input, weight, offset, mask],
            grad_output,
            [grad_input, grad_weight, grad_offset, grad_mask],
        )

    def sigmoid_focal_loss_forward(self, input, target, weight, output, gamma, alpha):
        assert (target.dtype, weight.numel()) == (torch.int64, 0)
        return output.copy_(right("sigmoid_focal_loss", input, target, gamma, alpha, None, "none"))

    def sigmoid_focal_loss_backward(self, input, target, weight, grad_input, gamma, alpha):
        rest = target, weight, torch.empty_like(input), gamma, alpha
        add_gradients(
            lambda x: self.sigmoid_focal_loss_forward(x, *rest),
            [input],
            torch.ones_like(input),
            [grad_input],
        )

    def dynamic_voxelize_forward(self, points, voxel_size, coors_range, coors, NDim):
        grid = make_voxel_grid(voxel_size.tolist(), coors_range.tolist())
        cells = right("voxel_cells", torch.where(points.isnan(), 0, points), grid)
        coors[:, 0], coors[:, 1:] = cells[:, 0], cells[:, 1:].clamp(min=0)

    def hard_voxelize_forward(
        self,
        points,
        voxel_size,
        coors_range,
        voxels,
        coors,
        num_points_per_voxel,
        voxel_num,
        max_points,
        max_voxels,
        NDim,
        deterministic,
    ):
        assert not points[:, :NDim].isnan().any()
        grid = make_voxel_grid(voxel_size.tolist(), coors_range.tolist())
        results = right("voxelize", points, grid, max_voxels, max_points)[:3]
        for buffer, result in zip((voxels, coors, num_points_per_voxel), results, strict=True):
            buffer[: len(result)] = result
        voxel_num.fill_(len(results[0]))

    def dynamic_point_to_voxel_forward(self, feats, coors, reduce_type):
        return right("dynamic_scatter", feats, coors, reduce_type)

    def dynamic_point_to_voxel_backward(
        self,
        grad_feats,
        grad_reduced_feats,
        feats,
        reduced_feats,
        coors_idx,
        reduce_count,
        reduce_type,
    ):
        assert len(reduced_feats) == len(reduce_count)
        add_gradients(
            lambda x: right("dynamic_scatter", x, coors_idx[:, None], reduce_type)[0],
            [feats],
            grad_reduced_feats,
            [grad_feats],
        )

    def ball_query_forward(
        self, new_xyz_tensor, xyz_tensor, idx_tensor, b, n, m, min_radius, max_radius, nsample
    ):
        clouds = xyz_tensor.view(b, n, 3), new_xyz_tensor.view(b, m, 3)
        idx_tensor.copy_(right("ball_query", *clouds, min_radius, max_radius, nsample))

    def three_nn_forward(self, unknown_tensor, known_tensor, dist2_tensor, idx_tensor, b, n, m):
        distances, indices = right(
            "three_nn", unknown_tensor.view(b, n, 3), known_tensor.view(b, m, 3)
        )
        dist2_tensor.copy_(torch.where(distances.isfinite(), distances.square(), torch.inf))
        idx_tensor.copy_(indices * distances.isfinite())

    def furthest_point_sampling_forward(self, points_tensor, temp_tensor, idx_tensor, b, n, m):
        xyz = points_tensor.view(b, n, 3)
        furthest(
            lambda i, last: (xyz[i] - xyz[i, last]).square().sum(1),
            temp_tensor,
            idx_tensor.view(b, m),
        )

    def furthest_point_sampling_with_dist_forward(
        self, points_tensor, temp_tensor, idx_tensor, b, n, m
    ):
        table = points_tensor.view(b, n, n)
        furthest(lambda i, last: table[i, last], temp_tensor, idx_tensor.view(b, m))

    def group_points_forward(
        self, points_tensor, idx_tensor, out_tensor, b, c, n, npoints, nsample
    ):
        out_tensor.copy_(
            right("group_points", points_tensor.view(b, c, n), idx_tensor.view(b, npoints, nsample))
        )

    def group_points_backward(
        self, grad_out_tensor, idx_tensor, grad_points_tensor, b, c, n, npoints, nsample
    ):
        total = [grad_points_tensor.view(b, c, n)]
        add_gradients(
            lambda x: right("group_points", x, idx_tensor),
            total,
            grad_out_tensor.view(b, c, npoints, nsample),
            total,
        )

    def three_interpolate_forward(
        self, points_tensor, idx_tensor, weight_tensor, out_tensor, b, c, m, n
    ):
        out_tensor.copy_(
            right(
                "three_interpolate",
                points_tensor.view(b, c, m),
                idx_tensor.view(b, n, 3),
                weight_tensor,
            )
        )

    def three_interpolate_backward(
        self, grad_out_tensor, idx_tensor, weight_tensor, grad_points_tensor, b, c, n, m
    ):
        total = [grad_points_tensor.view(b, c, m)]
        add_gradients(
            lambda x: right("three_interpolate", x, idx_tensor, weight_tensor),
            total,
            grad_out_tensor.view(b, c, n),
            total,
        )

    def points_in_boxes_all_forward(self, boxes_tensor, pts_tensor, box_idx_of_points_tensor):
        assert not pts_tensor[..., 2].isnan().any()
        box_idx_of_points_tensor.copy_(right("points_in_boxes_all", pts_tensor, boxes_tensor))

    def carafe_naive_forward(self, features, masks, output, kernel_size, group_size, scale_factor):
        output.copy_(right("carafe", features, masks, kernel_size, group_size, scale_factor))

    def carafe_naive_backward(
        self,
        top_grad,
        features,
        masks,
        bottom_grad,
        mask_grad,
        kernel_size,
        group_size,
        scale_factor,
    ):
        add_gradients(
            lambda *x: right("carafe", *x, kernel_size, group_size, scale_factor),
            [features, masks],
            top_grad,
            [bottom_grad, mask_grad],
        )


class Strict:
    """The extension reads raw memory, in one dtype."""

    def __getattr__(self, name):
        def call(*args, **options):
            for tensor in filter(torch.is_tensor, args):
                assert tensor.is_contiguous()
                assert tensor.dtype in (torch.float32, torch.int32, torch.int64)
            return getattr(Extension(), name)(*args, **options)

        return call


@pytest.fixture
def kernels(backend, add_backend, monkeypatch):
    monkeypatch.setitem(vars(mmcv), "reason", None)
    monkeypatch.setattr(mmcv, "_modules", {"_ext": Strict()})
    monkeypatch.setattr(_mmcv, "unfit_device", lambda *_: ())
    on_a_cpu = add_backend("on_a_cpu")
    for name in OPS:
        kernel = backends()["upstream"].kernels[name]
        on_a_cpu.kernel(name, declines=kernel.declines)(kernel.run)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_values_and_gradients(kernels, name, dtype):
    op, declined = all_ops()[name], set()
    for sample in op.samples:
        try:
            assert list(mismatches(Case(op, sample, "on_a_cpu", dtype))) == [], sample
        except BackendError:
            declined.add(sample)
    beyond = {"roi_align": {"strided"}, "voxelize": {"plane", "fine"}}.get(name, set())
    assert declined == beyond | (op.samples.keys() & {"empty", "no_points", "no_boxes"})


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
        assert list(inspect.signature(entry).parameters) == re.findall(r'arg\("(\w+)"\)', binding)
