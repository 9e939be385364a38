"""The camera models' pooling and sampling, exported from one sample and run on others."""

import pytest
import torch

from compat import mx_driving
from compat._extensions.bevdepth import voxel_pooling_inference_ext, voxel_pooling_train_ext
from compat._extensions.bevdet import bev_pool_v2_ext
from compat._extensions.maptr.geometric_kernel_attention import geometric_kernel_attn_cuda_forward
from compat._extensions.openpcdet import bev_pool_ext, ingroup_inds_cuda
from compat._extensions.sparse4d.deformable_aggregation_ext import deformable_aggregation_forward

from .exporting import BOTH_IF_ASKED, as_a_function, assert_exports, exported

CLOSE = {"rtol": 1e-4, "atol": 2e-5}
GRID = 1, 3, 4


def into_a_buffer(depth, feat, *tables):
    out = feat.new_zeros(feat.shape[0], *GRID, feat.shape[-1])
    bev_pool_v2_ext.bev_pool_v2_forward(depth, feat, out, *tables)
    return out


def test_every_version_of_pooling(dynamo):
    first = as_a_function(bev_pool_ext.bev_pool_forward)

    def model(depth, feat, rows, places, ranks, starts, lengths, voxels):
        (batch, cameras, depths, height, width), channels = depth.shape, feat.shape[-1]
        shape, ranks = (batch, *GRID, channels), ranks.unbind(1)
        lifted = (depth[..., None] * feat[:, :, None]).flatten(1, 4)
        sums = [feat.new_zeros(batch, 3, 4, channels) for _ in range(2)]
        memo = torch.full_like(voxels.flatten(1, 4), -1)
        voxel_pooling_train_ext.voxel_pooling_train_forward_wrapper(
            *lifted.shape, 4, 3, 2, voxels.flatten(1, 4), lifted, sums[0], memo
        )
        factors = depth.flatten(0, 1), feat.flatten(0, 1).permute(0, 3, 1, 2)
        voxel_pooling_inference_ext.voxel_pooling_inference_forward_wrapper(
            batch, cameras, depths, height, width, channels, 4, 3, 2, voxels, *factors, sums[1]
        )
        return [
            first(rows, places, lengths, starts, batch, *GRID) if dynamo else (),
            as_a_function(into_a_buffer)(depth, feat, *ranks, lengths, starts),
            mx_driving.bev_pool(rows, places, batch, *GRID),
            mx_driving.bev_pool_v2(depth, feat, *ranks, shape, starts, lengths),
            mx_driving.bev_pool_v3(depth, feat, *ranks, shape),
            mx_driving.npu_voxel_pooling_train(voxels, lifted, (4, 3, 2)),
            sums,
            memo,
        ]

    def sample(batch, width, points):
        depth, feat = torch.randn(batch, 2, 3, 2, width), torch.randn(batch, 2, 2, width, 5)
        cells = torch.randint(batch * 12, (points,)).sort().values
        b, d, h, w = torch.unravel_index(cells, (batch, *GRID))
        sources = [torch.randint(end, (points,)) for end in (depth.numel(), feat.numel() // 5)]
        lengths = cells.unique_consecutive(return_counts=True)[1]
        runs = (lengths.cumsum(0) - lengths)[1:], lengths[1:]  # The first is left out.
        tables = torch.stack([h, w, d, b], 1), torch.stack([*sources, cells], 1), *runs
        voxels = torch.randint(-1, 4, (*depth.shape, 3))
        return [depth, feat, torch.randn(points, 5), *(x.int() for x in (*tables, voxels))]

    assert_exports(model, [sample(2, 4, 30), sample(3, 7, 200), sample(1, 1, 0)], dynamo, **CLOSE)


@BOTH_IF_ASKED
def test_sampling_of_levels(dynamo):
    def model(value, shapes, starts, locations, weights):
        tables = shapes.expand(2, -1, -1), starts.expand(2, -1)
        views = (
            locations[:, :, :, :, 0],
            weights[..., None].expand(-1, -1, -1, -1, -1, 2)[..., :2, :],
        )
        return [
            geometric_kernel_attn_cuda_forward(
                value, shapes, starts, (locations * 9 - 2).long(), weights, 1
            ),
            deformable_aggregation_forward(value.flatten(2), *tables, *views),
        ]

    def sample(batch, queries, levels):
        shapes = torch.tensor(levels)
        sizes, each = shapes.prod(1), (batch, queries, 3, 2, 4)
        value, locations = torch.randn(batch, sizes.sum(), 3, 4), torch.rand(*each, 2) * 1.4 - 0.2
        return [value, shapes, sizes.cumsum(0) - sizes, locations, torch.randn(each)]

    levels = [[6, 7], [3, 4]], [[9, 5], [2, 1]]
    samples = [sample(2, 5, levels[0]), sample(3, 9, levels[1]), sample(1, 0, levels[1])]
    assert_exports(model, samples, dynamo, **CLOSE)


def test_the_first_versions_extension_says_which_exporter_to_use():
    def model(rows, places, lengths, starts):
        return bev_pool_ext.bev_pool_forward(rows, places, lengths, starts, 1, *GRID)

    sample = [torch.ones(1, 2), torch.zeros(1, 4).int(), torch.ones(1).int(), torch.zeros(1).int()]
    with pytest.raises(NotImplementedError, match=r"bev_pool_forward .* use dynamo=True"):
        exported(model, [sample], dynamo=False)


def test_a_write_that_a_view_would_miss_is_refused():
    def into_a_view(groups):
        both = groups.new_zeros(2, groups.shape[0])
        ingroup_inds_cuda.forward(groups, both[1])
        return both

    samples = [[torch.randint(3, (count,))] for count in (9, 30)]
    with pytest.raises(NotImplementedError, match=r"write to out_inds .* try dynamo=True"):
        exported(into_a_view, samples, dynamo=False)
    assert_exports(into_a_view, samples, dynamo=True)


def test_a_buffer_of_the_samples_size_takes_that_of_the_result():
    def model(groups):
        ranks = torch.zeros(len(groups), dtype=torch.int64)
        ingroup_inds_cuda.forward(groups, ranks)
        return ranks

    assert_exports(model, [[torch.randint(3, (count,))] for count in (9, 30, 1, 0)], dynamo=False)
