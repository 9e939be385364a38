"""A stand-in for mmcv's extension, with the bindings' parameters and the GPU's habits."""

from functools import partial
from typing import ClassVar

import torch
from torch.nn.functional import leaky_relu, pad

from compat._ops.voxels.voxelize import make_voxel_grid
from compat.dispatch import backends


def right(name, *args):
    return backends()["reference"].kernels[name].run(*args)


def add_gradients(function, inputs, incoming, totals):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    with torch.enable_grad():
        grads = torch.autograd.grad(function(*leaves), leaves, incoming)
    for total, grad in zip(totals, grads, strict=True):
        total += grad


def add_transposed(forward, grad, tables, total, options):
    """The backward of an entry that is linear in its first tensor."""
    output = torch.empty_like(grad)
    add_gradients(lambda x: forward(x, *tables, output, **options), [total], grad, [total])


def split(rois, ratio=1, scale=1):
    assert rois.isfinite().all(), "it turns a NaN into an index"
    spans = rois[:, 1:].amax(1) - rois[:, 1:].amin(1)
    assert ratio > 0 or (spans * scale <= 2**14).all(), "it visits every pixel of an RoI"
    return rois[:, 0].long(), rois[:, 1:]


def in_boxes(points, boxes):
    """The height is tested from the box's middle, by a comparison that a NaN passes."""
    flat_points, flat_boxes = points.clone(), boxes.clone()
    flat_points[..., 2], flat_boxes[..., 2], flat_boxes[..., 5] = 0, -1, 2
    half = boxes[:, None, :, 5] / 2
    is_beyond = (points[:, :, None, 2] - (boxes[:, None, :, 2] + half)).abs() > half
    return right("points_in_boxes_all", flat_points, flat_boxes) * ~is_beyond


def nearest_under_the_cap(xyz, centres, k):
    """Point 0 stands for each neighbour whose squared distance is NaN, or 1e10 or more."""
    squares, places = (centres[:, :, None] - xyz[:, None]).square().sum(3).sort(stable=True)
    return (places * (squares < 1e10))[..., :k]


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
    winners: ClassVar = {}  # What forward leaves for backward, by the address of its table.

    def nms(self, boxes, scores, iou_threshold, offset):
        """A reversed box has a negative area, and may suppress a box that it does not meet."""
        assert len(scores.unique()) == len(scores)
        order = scores.argsort(descending=True)
        low, high = boxes[order].split(2, 1)
        areas = (high - low + offset).prod(1)
        sides = high[:, None].fmin(high) - low[:, None].fmax(low) + offset
        shared = sides.fmax(torch.zeros(())).prod(2)
        hits = (shared > iou_threshold * (areas[:, None] + areas - shared)).triu(1)
        removed = torch.zeros(len(boxes), dtype=torch.bool)
        for row, hit in enumerate(hits):
            removed |= hit & ~removed[row]
        return order[~removed]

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
        tables = split(rois, sampling_ratio, spatial_scale)
        return output.copy_(right("roi_align", input, *tables, *options, aligned))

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
        if offset.dtype == torch.float16:  # It rounds each place. Here all taps share a pixel's.
            rows, columns = torch.meshgrid(*map(torch.arange, offset.shape[2:]), indexing="ij")
            pixels = torch.stack([rows * stride_h, columns * stride_w]).repeat(
                offset.shape[1] // 2, 1, 1
            )
            offset = (offset + pixels).float() - pixels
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
        assert not offset.isnan().any(), "it turns a NaN into an index"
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
            [grad_input.zero_()],
        )

    def dynamic_voxelize_forward(self, points, voxel_size, coors_range, coors, NDim):
        grid = make_voxel_grid(voxel_size.tolist(), coors_range.tolist())
        cells = right("voxel_cells", torch.where(points.isnan(), 0, points), grid)
        coors[:, 0] = cells[:, 0]
        coors[:, 1:] = torch.where(cells[:, :1] < 0, coors[:, 1:], cells[:, 1:])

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
        if reduce_type == "max":
            feats = feats.where(~feats.isnan(), -torch.inf)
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
        if reduce_type == "max":
            largest = right("dynamic_scatter", feats, coors_idx[:, None], "max")[0]
            assert torch.equal(largest, reduced_feats), "it writes out of bounds without an equal"
        add_gradients(
            lambda x: right("dynamic_scatter", x, coors_idx[:, None], reduce_type)[0],
            [feats],
            grad_reduced_feats,
            [grad_feats.zero_()],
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
        box_idx_of_points_tensor |= in_boxes(pts_tensor, boxes_tensor)

    def points_in_boxes_part_forward(self, boxes_tensor, pts_tensor, box_idx_of_points_tensor):
        is_held, first = in_boxes(pts_tensor, boxes_tensor).max(2)
        box_idx_of_points_tensor[is_held > 0] = first[is_held > 0].int()

    def carafe_forward(
        self,
        features,
        masks,
        rfeatures,
        routput,
        rmasks,
        output,
        kernel_size,
        group_size,
        scale_factor,
    ):
        assert masks.shape[1] <= 384, "they fill its shared memory"
        self.carafe_naive_forward(features, masks, output, kernel_size, group_size, scale_factor)

    def carafe_backward(
        self,
        top_grad,
        rfeatures,
        masks,
        rtop_grad,
        rbottom_grad_hs,
        rbottom_grad,
        rmask_grad,
        bottom_grad,
        mask_grad,
        kernel_size,
        group_size,
        scale_factor,
    ):
        given = top_grad, rfeatures.permute(0, 3, 1, 2), masks
        options = kernel_size, group_size, scale_factor
        self.carafe_naive_backward(*given, bottom_grad.zero_(), mask_grad.zero_(), *options)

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

    def roi_align_rotated_forward(
        self,
        input,
        rois,
        output,
        pooled_height,
        pooled_width,
        spatial_scale,
        sampling_ratio,
        aligned,
        clockwise,
    ):
        options = (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned, clockwise
        return output.copy_(
            right("roi_align_rotated", input, *split(rois, sampling_ratio, spatial_scale), *options)
        )

    def roi_align_rotated_backward(self, rois, grad_input, grad_output, **options):
        """The binding's names are out of order: these are the gradient, the RoIs and the sum."""
        add_transposed(self.roi_align_rotated_forward, rois, [grad_input], grad_output, options)

    def riroi_align_rotated_forward(
        self,
        features,
        rois,
        output,
        pooled_height,
        pooled_width,
        spatial_scale,
        num_samples,
        num_orientations,
        clockwise,
    ):
        options = (pooled_height, pooled_width), spatial_scale, num_samples, num_orientations
        return output.copy_(
            right(
                "riroi_align_rotated",
                features,
                *split(rois, num_samples, spatial_scale),
                *options,
                clockwise,
            )
        )

    def riroi_align_rotated_backward(self, top_grad, rois, bottom_grad, **options):
        add_transposed(self.riroi_align_rotated_forward, top_grad, [rois], bottom_grad, options)

    def bezier_align_forward(
        self,
        input,
        rois,
        output,
        aligned_height,
        aligned_width,
        spatial_scale,
        sampling_ratio,
        aligned,
    ):
        options = (aligned_height, aligned_width), spatial_scale, sampling_ratio, aligned
        return output.copy_(
            right("bezier_align", input, *split(rois, sampling_ratio, spatial_scale), *options)
        )

    def bezier_align_backward(self, grad_output, rois, grad_input, **options):
        add_transposed(self.bezier_align_forward, grad_output, [rois], grad_input, options)

    def prroi_pool_forward(self, input, rois, output, pooled_height, pooled_width, spatial_scale):
        options = (pooled_height, pooled_width), spatial_scale
        return output.copy_(right("prroi_pool", input, *split(rois, 0, spatial_scale), *options))

    def prroi_pool_backward(self, grad_output, rois, grad_input, **options):
        add_transposed(self.prroi_pool_forward, grad_output, [rois], grad_input, options)

    def prroi_pool_coor_backward(self, output, grad_output, input, rois, grad_rois, **options):
        forward = partial(self.prroi_pool_forward, input, output=output.clone(), **options)
        assert torch.equal(forward(rois), output)
        add_gradients(forward, [rois], grad_output, [grad_rois])

    def deform_roi_pool_forward(
        self,
        input,
        rois,
        offset,
        output,
        pooled_height,
        pooled_width,
        spatial_scale,
        sampling_ratio,
        gamma,
    ):
        options = (pooled_height, pooled_width), spatial_scale, sampling_ratio, gamma
        assert offset.isfinite().all()
        tables = *split(rois, sampling_ratio, spatial_scale), offset if offset.numel() else None
        return output.copy_(right("deform_roi_pool", input, *tables, *options))

    def deform_roi_pool_backward(
        self, grad_output, input, rois, offset, grad_input, grad_offset, **options
    ):
        add_transposed(
            self.deform_roi_pool_forward, grad_output, [rois, offset], grad_input, options
        )

    def rotated_feature_align_forward(self, features, best_bboxes, output, spatial_scale, points):
        assert best_bboxes.isfinite().all()
        return output.copy_(
            right("rotated_feature_align", features, best_bboxes, spatial_scale, points)
        )

    def rotated_feature_align_backward(self, top_grad, best_bboxes, bottom_grad, **options):
        add_transposed(
            self.rotated_feature_align_forward, top_grad, [best_bboxes], bottom_grad, options
        )

    def border_align_forward(self, input, boxes, output, argmax_idx, pool_size):
        self.winners[argmax_idx.data_ptr()] = input
        output.copy_(right("border_align", input, boxes, pool_size))

    def border_align_backward(self, grad_output, boxes, argmax_idx, grad_input, pool_size):
        assert grad_input.storage_offset() > grad_input.shape[3], "it writes before the start"
        maps = self.winners[argmax_idx.data_ptr()]
        add_gradients(
            lambda x: right("border_align", x, boxes, pool_size), [maps], grad_output, [grad_input]
        )

    def psamask_forward(
        self,
        input,
        output,
        psa_type,
        num_,
        h_feature,
        w_feature,
        h_mask,
        w_mask,
        half_h_mask,
        half_w_mask,
    ):
        assert (half_h_mask, half_w_mask) == ((h_mask - 1) // 2, (w_mask - 1) // 2)
        maps = input.view(num_, -1, h_feature, w_feature)
        return output.copy_(right("psa_mask", maps, h_mask, w_mask, psa_type == 1))

    def psamask_backward(self, grad_output, grad_input, **options):
        add_transposed(self.psamask_forward, grad_output, [], grad_input, options)

    def tin_shift_forward(self, input, shift, output):
        assert shift.dtype == torch.int32
        output += right("tin_shift", input, shift)

    def active_rotated_filter_forward(self, input, indices, output):
        assert (indices.dtype, indices.shape[:3]) == (torch.int32, input.shape[2:])
        places = indices.flatten(0, 2).sort(0).values
        shared = places[1:][places.diff(dim=0) == 0]
        assert (shared == len(places)).all(), "any entry may win, so only a spare place is shared"
        return output.copy_(right("active_rotated_filter", input, indices.flatten(0, 2).long() - 1))

    def active_rotated_filter_backward(self, grad_out, indices, grad_in):
        add_transposed(self.active_rotated_filter_forward, grad_out, [indices], grad_in, {})

    def correlation_forward(
        self,
        input1,
        input2,
        output,
        kH,
        kW,
        patchH,
        patchW,
        padH,
        padW,
        dilationH,
        dilationW,
        dilation_patchH,
        dilation_patchW,
        dH,
        dW,
    ):
        window = (dH, dW), (padH, padW), (dilationH, dilationW), (dilation_patchH, dilation_patchW)
        volume = right("correlation", input1, input2, (kH, kW), patchH // 2, *window)
        assert volume.shape == output.shape
        return output.copy_(volume)

    def correlation_backward(self, grad_output, input1, input2, grad_input1, grad_input2, *options):
        add_gradients(
            lambda *maps: self.correlation_forward(*maps, torch.empty_like(grad_output), *options),
            [input1, input2],
            grad_output,
            [grad_input1, grad_input2],
        )

    def assign_score_withk_forward(
        self,
        points,
        centers,
        scores,
        knn_idx,
        output,
        B,
        N0,
        N1,
        M,
        K,
        O,  # noqa: E741
        aggregate,
    ):
        assert (knn_idx.dtype, aggregate) == (torch.int64, 0)
        assert (points.shape, scores.shape) == ((B, N0, M, O), (B, N1, K, M))
        return output.add_(right("assign_score_withk", scores, points, centers, knn_idx))

    def assign_score_withk_backward(
        self,
        grad_out,
        points,
        centers,
        scores,
        knn_idx,
        grad_points,
        grad_centers,
        grad_scores,
        **options,
    ):
        rest = knn_idx, torch.zeros_like(grad_out)
        add_gradients(
            lambda *inputs: self.assign_score_withk_forward(*inputs, *rest, **options),
            [points, centers, scores],
            grad_out,
            [grad_points, grad_centers, grad_scores],
        )

    def knn_forward(self, xyz_tensor, new_xyz_tensor, idx_tensor, dist2_tensor, b, n, m, nsample):
        assert nsample <= 100
        clouds = xyz_tensor.view(b, n, 3), new_xyz_tensor.view(b, m, 3)
        idx_tensor.copy_(nearest_under_the_cap(*clouds, nsample))

    def chamfer_distance_forward(self, xyz1, xyz2, dist1, dist2, idx1, idx2):
        assert xyz1.shape[1] % 2 == xyz2.shape[1] % 2 == 0, "it reads past the end"
        idx1.copy_(nearest_under_the_cap(xyz2, xyz1, 1)[..., 0])
        idx2.copy_(nearest_under_the_cap(xyz1, xyz2, 1)[..., 0])

    def roiaware_pool3d_forward(
        self, rois, pts, pts_feature, argmax, pts_idx_of_voxels, pooled_features, pool_method
    ):
        assert not pts.isnan().any()
        assert not rois.isnan().any()
        *size, limit = pts_idx_of_voxels.shape[1:]

        def pool(values, mode="mean"):
            return right("roiaware_pool3d", rois, pts, values, size, limit, mode)

        self.winners[pts_idx_of_voxels.data_ptr()] = pool
        if pool_method == 1:
            pooled_features += pool(pts_feature)
            return
        assert not (pts_feature.isnan() | pts_feature.isneginf()).any()
        order = pts_feature.sort(dim=0, descending=True, stable=True).indices
        best = pool(len(pts) - order.argsort(0).float(), "max").long().flatten(0, 3)
        found = order.gather(0, (len(pts) - best) % len(pts))
        argmax.copy_(torch.where(best > 0, found, -1).view_as(argmax))

    def roiaware_pool3d_backward(self, pts_idx_of_voxels, argmax, grad_out, grad_in, pool_method):
        if pool_method == 1:
            pool = self.winners[pts_idx_of_voxels.data_ptr()]
            add_gradients(pool, [grad_in], grad_out, [grad_in])
        else:
            shares = torch.where(argmax >= 0, grad_out, 0).flatten(0, 3)
            grad_in.scatter_add_(0, argmax.flatten(0, 3).clamp(min=0).long(), shares)

    def roipoint_pool3d_forward(
        self, xyz, boxes3d, pts_feature, pooled_features, pooled_empty_flag
    ):
        """An empty box's rows are not written."""
        assert not xyz.isnan().any()
        pooled, empty = right(
            "roipoint_pool3d", xyz, pts_feature, boxes3d, pooled_features.shape[2]
        )
        pooled_features[empty == 0] = pooled[empty == 0]
        pooled_empty_flag += empty

    def upfirdn2d(
        self, input, filter, upx, upy, downx, downy, padx0, padx1, pady0, pady1, flip, gain
    ):
        assert filter.dim() == 2
        window = (upx, upy), (downx, downy), (padx0, padx1, pady0, pady1)
        return right("upfirdn2d", input, filter, *window, flip, gain)

    def bias_act(self, input, bias, xref, yref, dy, grad, dim, act, alpha, gain, clamp):
        assert (act, xref.numel(), dy.numel()) == (3, 0, 0)
        assert not len(bias) or bias.dtype == input.dtype
        if not grad:
            assert clamp == -1, "it would hide a NaN"
            return right(
                "bias_act", input, bias if len(bias) else None, dim, "lrelu", alpha, gain, None
            )
        slopes = torch.where(yref / gain > 0, gain, gain * alpha)
        return (input * slopes * (yref.abs() < clamp if clamp >= 0 else 1)).to(input.dtype)

    def filtered_lrelu(
        self,
        x,
        fu,
        fd,
        b,
        si,
        up,
        down,
        px0,
        px1,
        py0,
        py1,
        sx,
        sy,
        gain,
        slope,
        clamp,
        flip_filters,
        writeSigns,
    ):
        """A sign is 1 for a negative value, and 2 for a clamped one. Here each has a byte."""
        assert (b.dtype, fu.dtype, fd.dtype) == (x.dtype, torch.float32, torch.float32)
        assert writeSigns or si.numel(), "it would hide a NaN"
        pads, biased = (px0, px1, py0, py1), x.float() + b[:, None, None]
        y = right("upfirdn2d", biased, fu, (up, up), (1, 1), pads, flip_filters, up * up * gain)
        if writeSigns:
            signs = torch.where(leaky_relu(y, slope).abs() > clamp, 2, y < 0).to(torch.uint8)
            y = leaky_relu(y, slope).clamp(-clamp, clamp)
        else:
            more_x, more_y = y.shape[3] + abs(sx), y.shape[2] + abs(sy)
            signs = pad(si, (more_x, more_x, more_y, more_y))[..., more_y + sy :, more_x + sx :]
            y = y * torch.tensor([1, slope, 0])[signs[..., : y.shape[2], : y.shape[3]].long()]
        y = right("upfirdn2d", y, fd, (1, 1), (down, down), (0, 0, 0, 0), flip_filters, 1)
        return y.to(x.dtype), signs.contiguous(), 0


# The kernels that lose nothing in float16.
RIGHT_IN_FLOAT16 = {
    "active_rotated_filter_forward",
    "bias_act",
    "filtered_lrelu",
    "group_points_forward",
    "tin_shift_forward",
    "upfirdn2d",
}
# And those that are called in it all the same.
USED_IN_FLOAT16 = {
    *RIGHT_IN_FLOAT16,
    "modulated_deform_conv_forward",
    "modulated_deform_conv_backward",
}


class Strict:
    """The extension reads raw memory, in one dtype."""

    def __init__(self, *absent):
        self.absent, self.calls = absent, []

    def get_compiling_cuda_version(self):
        return "12.6"

    def __getattr__(self, name):
        if name in self.absent:
            raise AttributeError(name)

        def call(*args, **options):
            for tensor in filter(torch.is_tensor, args):
                assert tensor.is_contiguous()
                assert tensor.dtype != torch.float16 or name in USED_IN_FLOAT16
                assert tensor.dtype not in (torch.bfloat16, torch.float64)
            self.calls.append(name)
            return getattr(Extension(), name)(*args, **options)

        return call
