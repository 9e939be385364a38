"""Sparse networks that take and return plain tensors, and the means to trace and compare them."""

import copy
from functools import partial

import torch
from torch import nn

import compat.spconv.pytorch as spconv
from compat.mmcv import ops

SHAPE = (9, 12, 10)
VOXEL, RANGE = [0.5, 0.5, 0.4], [0, 0, 0, 4, 4, 4]

assert_close = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-9)


def rows(count, shape=SHAPE, channels=4):
    """Draw features and their sites in a batch of 2, in no order and with some repeats."""
    indices = torch.stack([torch.randint(limit, (count,)) for limit in (2, *shape)], 1).int()
    indices[count // 2 :: 7] = indices[:1].clone()
    return torch.randn(count, channels, dtype=torch.float64), indices


def points(count):
    """Draw a cloud, about half of which lies outside `RANGE`."""
    return (torch.rand(count, 4, dtype=torch.float64) * 5,)


class Dense(nn.Module):
    """A sparse network between plain tensors."""

    def __init__(self, network, library=spconv, shape=SHAPE):
        super().__init__()
        self.network, self.kind, self.shape = network.double(), library.SparseConvTensor, shape

    def forward(self, features, indices):
        output = self.network(self.kind(features, indices, self.shape, 2))
        return output if isinstance(output, torch.Tensor) else output.dense()


class UNet(nn.Module):
    """Every kind of layer, with shared keys, a skip, and a norm that the model calls itself."""

    def __init__(self, library=spconv):
        super().__init__()
        subm = library.SubMConv3d
        self.first = library.SparseSequential(
            subm(4, 6, 3, indice_key="fine"), nn.BatchNorm1d(6), nn.ReLU(inplace=True)
        )
        self.down = library.SparseConv3d(6, 8, 3, 2, 1, indice_key="down")
        self.norm = nn.BatchNorm1d(8)
        self.branch = subm(8, 8, 3, bias=False, indice_key="coarse")
        self.up = library.SparseInverseConv3d(8, 6, 3, indice_key="down")
        self.last = library.SparseSequential(
            subm(12, 5, 3, indice_key="fine"),
            library.SparseConvTranspose3d(5, 3, 2, 2),
            library.SparseMaxPool3d(3, 2),
        )
        for tensor in (*self.norm.parameters(), self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(tensor, 0.5, 2)

    def forward(self, x):
        fine = self.first(x)
        coarse = self.down(fine)
        normalised = self.norm(coarse.features).relu()
        if "replace_feature" in coarse.__dir__():  # OpenPCDet and mmdet3d ask in this way.
            coarse = coarse.replace_feature(normalised)
        else:
            coarse.features = normalised
        residual = self.branch(coarse)
        residual.features = residual.features + coarse.features
        up = self.up(residual)
        up.features = torch.cat([up.features, fine.features], 1)
        return self.last(up)


class Tables(nn.Module):
    """Sums and joins of sparse tensors, a pointwise layer, and the other pools."""

    def __init__(self):
        super().__init__()
        self.down = spconv.SparseConv3d(4, 4, 3, 2, record_voxel_count=True)
        self.branch, self.pool = spconv.SubMConv3d(4, 4, 1), spconv.SparseAvgPool3d(2, 1)
        self.add, self.join = spconv.AddTable(), spconv.JoinTable()
        self.largest, self.mean = spconv.SparseGlobalMaxPool(), spconv.SparseGlobalAvgPool()

    def forward(self, x):
        x = self.down(x)
        y = self.branch(x)
        pooled = self.pool(self.join([self.add([x, y]), x + y.replace_feature(-2 * y.features)]))
        return torch.cat([self.largest(pooled), self.mean(pooled)])


class Voxels(nn.Module):
    """Each way from points to voxels, and a sparse layer after one."""

    def __init__(self):
        super().__init__()
        self.hard = ops.Voxelization(VOXEL, RANGE, 3, 40)
        self.dynamic = ops.Voxelization(VOXEL, RANGE, -1)
        self.largest = ops.DynamicScatter(VOXEL, RANGE, False)
        self.mean = ops.DynamicScatter(VOXEL, RANGE, True)
        self.generate = spconv.utils.PointToVoxel(VOXEL, RANGE, 4, 30, 2)
        self.embed = nn.Linear(4, 4)
        self.layers = spconv.SparseSequential(spconv.SubMConv3d(4, 2, 3), nn.BatchNorm1d(2))
        self.double()

    def forward(self, cloud):
        cells, embedded = self.dynamic(cloud), self.embed(cloud)
        features, sites = self.largest(embedded, cells)
        x = spconv.SparseConvTensor(features, nn.functional.pad(sites, (1, 0)), [10, 8, 8], 1)
        voxels, *others, ids = self.generate.generate_voxel_with_id(cloud)
        at_points = spconv.utils.gather_features_by_pc_voxel_id(voxels[:, 0], ids)
        dense, means = self.layers(x).dense(), self.mean(embedded, cells)[0]
        return dense, means, *self.hard(cloud), *others, at_points


def exported(model, sample, strict=False):
    """Return the model's program, in which the inputs' rows are dynamic."""
    count = torch.export.Dim("rows")
    shapes = [{0: count} for _ in sample]
    return torch.export.export(model, sample, dynamic_shapes=shapes, strict=strict)


def step(run, model, inputs):
    """Return the outputs of a training step, every gradient, and the model's buffers."""
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    for x in inputs:
        torch._dynamo.maybe_mark_dynamic(x, 0)
    outputs = run(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    loss = sum((y + 1).sin().sum() for y in outputs if y.requires_grad)
    learnt = [inputs[0], *model.parameters()]
    return outputs, torch.autograd.grad(loss, learnt), list(model.buffers())


def assert_trains_alike(model, batches, **options):
    """Compile a copy of the model once, and hold its steps to the eager ones."""
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, **{"backend": "aot_eager", "fullgraph": True, **options})
    for inputs in batches:
        assert_close(step(compiled, twin, inputs), step(model, model, inputs))
    return compiled
