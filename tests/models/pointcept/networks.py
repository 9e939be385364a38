"""Small networks that call the facades as Point Transformer V1, V2 and V3 do."""

import torch
from torch import nn

import compat.spconv.pytorch as spconv
from compat import flash_attn, pointops, torch_cluster, torch_scatter

WIDTH = 16


def scene(device="cpu"):
    """Points in distinct cells of a grid of 1, their features, and their two samples' ends."""
    generator = torch.Generator().manual_seed(0)
    cells = torch.stack(torch.unravel_index(torch.randperm(216, generator=generator), [6] * 3), 1)
    xyz = cells[:90] + 0.1 + 0.8 * torch.rand(90, 3, generator=generator)
    tensors = xyz, torch.randn(90, WIDTH, generator=generator), torch.tensor([53, 90]).int()
    return [tensor.to(device) for tensor in tensors]


def pooled(xyz, features, cells):
    """Each cell's mean place and largest features, one of its points, and each point's cell."""
    _, owners, counts = cells.unique(return_inverse=True, return_counts=True)
    order, starts = owners.argsort(stable=True), nn.functional.pad(counts.cumsum(0), (1, 0))
    places = torch_scatter.segment_csr(xyz[order], starts, reduce="mean")
    largest = torch_scatter.segment_csr(features[order], starts, reduce="max")
    return places, largest, order[starts[:-1]], owners


class SampledNeighbours(nn.Module):
    """V1: furthest points gather their neighbours, and hand the result back by interpolation."""

    def __init__(self):
        super().__init__()
        self.first, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(3 + WIDTH, WIDTH)

    def forward(self, xyz, features, offset):
        features, fewer = self.first(features), offset // 4
        centres = xyz[pointops.farthest_point_sampling(xyz, offset, fewer).long()]
        groups, _ = pointops.knn_query_and_group(
            features, xyz, offset, centres, fewer, nsample=8, with_xyz=True
        )
        return pointops.interpolation(centres, xyz, self.down(groups).amax(1), fewer, offset)


class VectorAttention(nn.Module):
    """V2: attention over the neighbours on a coarser grid, of which some are missing."""

    def __init__(self):
        super().__init__()
        self.first, self.weigh = nn.Linear(WIDTH, WIDTH), nn.Linear(3 + WIDTH, WIDTH, bias=False)

    def forward(self, xyz, features, offset):
        batch = pointops.offset2batch(offset)
        size = xyz.new_tensor([3, 3, 3, 1])
        cells = torch_cluster.grid_cluster(torch.cat([xyz, batch[:, None]], 1), size, size * 0)
        places, values, leaders, _ = pooled(xyz, self.first(features), cells)
        ends = pointops.batch2offset(batch[leaders])
        idx, _ = pointops.knn_query(10, places, ends)
        weights = self.weigh(pointops.grouping(idx, values, places, with_xyz=True)).softmax(1)
        mixed = (
            weights * (idx[..., None] + 1).sign() * pointops.grouping(idx, values, places)
        ).sum(1)
        return pointops.interpolation(places, xyz, mixed, ends, offset)


class PatchAttention(nn.Module):
    """V3: a sparse convolution, attention in 16 bits within patches, and a pool with its skip."""

    def __init__(self):
        super().__init__()
        self.place = spconv.SubMConv3d(WIDTH, WIDTH, 3, indice_key="stage0")
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, xyz, features, offset):
        sites = torch.cat([pointops.offset2batch(offset)[:, None], xyz.long()], 1).int()
        features = self.place(spconv.SparseConvTensor(features, sites, [102] * 3, 2)).features
        patches = offset.new_tensor([0, 32, 53, 85, 90])
        qkv = self.qkv(features).half().reshape(-1, 3, 1, WIDTH)
        mixed = flash_attn.flash_attn_varlen_qkvpacked_func(
            qkv, patches, max_seqlen=32, dropout_p=0, softmax_scale=WIDTH**-0.5
        )
        cells = (sites[:, 1:] // 2 * sites.new_tensor([9, 3, 1])).sum(1) + 27 * sites[:, 0]
        _, largest, _, owners = pooled(xyz, features, cells)
        return mixed.reshape(-1, WIDTH).float() + largest[owners]


# Each network, and how far its results may be off, as a share of the largest.
NETWORKS = {SampledNeighbours: 1e-4, VectorAttention: 1e-4, PatchAttention: 4e-3}


def result_and_gradients(network, device="cpu"):
    output = network(*scene(device))
    weights = torch.arange(output.numel()).sin().view(output.shape).to(device)
    gradients = torch.autograd.grad(output, [*network.parameters()], weights)
    return [tensor.detach().cpu() for tensor in (output, *gradients)]


def assert_alike(actual, expected, share):
    for got, wanted in zip(actual, expected, strict=True):
        assert wanted.abs().max() > 0
        torch.testing.assert_close(got, wanted, rtol=0, atol=share * float(wanted.abs().max()))
