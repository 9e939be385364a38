"""Prints the table of growth in docs/limits.md. Words on the command line choose its rows."""

import sys
import time
from functools import partial

import torch

import compat
import compat.spconv.pytorch as spconv
import compat.transformer_engine.pytorch as te
from compat._bench.measure import peak_extra_bytes
from compat.mmcv import ops
from compat.mmcv.ops.diff_iou_rotated import box2corners
from compat.rotary import npu_rotary_mul
from compat.spconv.pytorch.utils import PointToVoxel
from compat.transformer_engine.common.recipe import MXFP8BlockScaling


def uniform(rows, *ranges):
    low, high = torch.tensor(ranges, dtype=torch.float32).T
    return torch.lerp(low, high, torch.rand(rows, len(ranges)))


def ground(rows, n, side, *others):
    """A scene with n times the rows and n times the area."""
    return uniform(rows * n, (0, side * n**0.5), (0, side * n**0.5), *others)


def upright(rows, n):
    corners, sides = ground(rows, n, 800, (16, 230), (16, 200)).chunk(2, 1)
    return torch.cat([corners, corners + sides], 1)


def cars(rows, n):
    return ground(rows, n, 75, (3, 5), (1.4, 2), (-3, 3))


def cuboids(rows, n):
    return ground(rows, n, 75, (-1, 0), (3, 5), (1.4, 2), (1.4, 2), (-3, 3))


def quadrilaterals(rows, n):
    return box2corners(cars(rows, n)[None])[0].flatten(1)


def cloud(rows, n):
    return ground(rows, n, 75, (-1, 1))[None]


def scored(function, boxes, *options):
    return partial(function, boxes, torch.rand(len(boxes)), *options)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def trained(function, *args):
    def run():
        output = function(*args)
        leaves = [arg for arg in args if getattr(arg, "requires_grad", False)]
        torch.autograd.grad(output.sum(), leaves)

    return run


def sparse(n, layer):
    side = int(200 * n**0.5)
    sites = ground(16_000, n, 200, (0, 2), (0, 1)).int().flip(1).unique(dim=0)
    tensor = partial(spconv.SparseConvTensor, indices=sites, batch_size=1)
    shape = [8, side + 1, side + 1]
    return trained(lambda x: layer(tensor(x, spatial_shape=shape)).features, leaf(len(sites), 32))


def attention(n):
    shapes, each = torch.tensor([[50 * n, 84], [25 * n, 42]]), (1, 5250 * n, 8, 2, 4)
    attend = ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch
    places = torch.rand(*each, 2, requires_grad=True)
    return trained(attend, leaf(1, each[1], 8, 32), shapes, places, leaf(*each))


def pooled(function, n, boxes):
    rois = torch.cat([(torch.arange(len(boxes)) % n)[:, None], boxes], 1)
    return trained(function, leaf(n, 64, 100, 100), rois, 7, 1 / 8)


def fp8_linear(n):
    layer = te.Linear(512, 512, device="cpu")

    def run(x):
        with te.autocast(recipe=MXFP8BlockScaling()):
            return layer(x)

    return trained(run, leaf(2048 * n, 512))


def sde_step(n):
    scheduler, sample = compat.scheduler.FlowMatchSDEDiscreteScheduler(), torch.randn(4 * n, 2**18)

    def run(output):
        scheduler.set_timesteps(4)
        return scheduler.step(output, scheduler.timesteps[1], sample, prev_sample=sample).log_prob

    return trained(run, leaf(*sample.shape))


JOBS = {
    "submanifold convolution, 14,500 voxels †": lambda n: sparse(n, spconv.SubMConv3d(32, 32, 3)),
    "strided convolution, the same †": lambda n: sparse(n, spconv.SparseConv3d(32, 32, 3, 2)),
    "sparse pooling, the same †": lambda n: sparse(n, spconv.SparseMaxPool3d(3, 2)),
    "voxelisation, 120,000 points": lambda n: partial(
        PointToVoxel([0.1] * 3, [0, 0, -1, 240, 240, 1], 3, 10**7, 5), cloud(120_000, n)[0]
    ),
    "`dynamic_scatter`, 120,000 points †": lambda n: trained(
        lambda *args: ops.dynamic_scatter(*args)[0],
        leaf(120_000 * n, 16),
        (3 * cloud(120_000, n)[0]).int().abs(),
        "max",
    ),
    "`nms`, 10,000 boxes": lambda n: scored(ops.nms, upright(10_000, n), 0.7),
    "`soft_nms`, 1,000 boxes": lambda n: scored(ops.soft_nms, upright(1000, n), 0.5),
    "`nms_rotated`, 4,000 boxes": lambda n: scored(ops.nms_rotated, cars(4000, n), 0.1),
    "`nms_quadri`, 1,000 boxes": lambda n: scored(ops.nms_quadri, quadrilaterals(1000, n), 0.1),
    "`bbox_overlaps`, 20,000 by 100": lambda n: partial(
        ops.bbox_overlaps, upright(20_000, n), upright(100, 1)
    ),
    "`box_iou_rotated`, 20,000 by 100": lambda n: partial(
        ops.box_iou_rotated, cars(20_000 * n, 1), cars(100, 1)
    ),
    "`ball_query`, 1,024 centres in 16,384 points": lambda n: partial(
        ops.ball_query, 0, 1, 16, cloud(16_384, n), cloud(1024, n)
    ),
    "`knn`, 1,024 centres in 16,384 points": lambda n: partial(
        ops.knn, 16, cloud(16_384, n), cloud(1024, n)
    ),
    "`furthest_point_sample`, 1,024 of 16,384": lambda n: partial(
        ops.furthest_point_sample, cloud(16_384, n), 1024 * n
    ),
    "`points_in_boxes_part`, 100,000 points in 50": lambda n: partial(
        ops.points_in_boxes_part, cloud(100_000, n), cuboids(50, n)[None]
    ),
    "`RoIAwarePool3d`, 16,384 points in 128 †": lambda n: trained(
        ops.RoIAwarePool3d(7), cuboids(128, n), cloud(16_384, n)[0], leaf(16_384 * n, 16)
    ),
    "`grouping_operation`, 4,096 groups of 16 †": lambda n: trained(
        ops.grouping_operation,
        leaf(1, 32, 16_384 * n),
        torch.randint(16_384 * n, (1, 4096 * n, 16)),
    ),
    "`roi_align`, 512 RoIs †": lambda n: pooled(ops.roi_align, n, upright(512 * n, 1)),
    "`roi_align_rotated`, 512 RoIs †": lambda n: pooled(
        ops.roi_align_rotated, n, cars(512 * n, 1) * torch.tensor([10, 10, 30, 30, 1])
    ),
    "deformable convolution, 64 by 50 by 84 †": lambda n: trained(
        partial(ops.deform_conv2d, padding=1),
        *(leaf(1, channels, 50 * n, 84) for channels in (64, 18)),
        leaf(64, 64, 3, 3),
    ),
    "deformable attention, 5,250 queries †": attention,
    "`sigmoid_focal_loss`, 20,000 by 80 †": lambda n: trained(
        ops.sigmoid_focal_loss, leaf(20_000 * n, 80), torch.randint(81, (20_000 * n,))
    ),
    "`carafe`, 64 by 25 by 42 †": lambda n: trained(
        ops.carafe, leaf(1, 64, 25 * n, 42), leaf(1, 25, 50 * n, 84), 5, 1, 2
    ),
    "`Correlation`, 32 by 48 by 64 †": lambda n: trained(
        ops.Correlation(max_displacement=4), leaf(1, 32, 48 * n, 64), leaf(1, 32, 48 * n, 64)
    ),
    "RMSNorm and SwiGLU, 2,048 by 1,024 †": lambda n: trained(
        te.ops.Sequential(te.ops.RMSNorm(1024, device="cpu"), te.ops.SwiGLU()), leaf(2048 * n, 1024)
    ),
    "rotary embedding, 2,048 tokens †": lambda n: trained(
        npu_rotary_mul, leaf(1, 2048 * n, 8, 128), *torch.randn(2, 1, 2048 * n, 1, 128)
    ),
    "MXFP8 linear, 2,048 by 512 †": fp8_linear,
    "SDE step, 4 latents of 262,144 †": sde_step,
}


def measured(make):
    torch.manual_seed(0)
    run, times = make(), []
    while len(times) < 5 and sum(times) < 0.5:
        memory = peak_extra_bytes(partial(timed, run, times), torch.device("cpu"))
    return f"{1000 * min(times):,.{int(min(times) < 0.01)}f}", f"{memory / 2**20:,.0f}"


def timed(run, times):
    start = time.process_time()
    run()
    times.append(time.process_time() - start)


def cells(job, backend):
    with compat.use_backend(backend):
        with compat.trace() as trace:
            job(1)()
        if backend not in {call.backend for call in trace.calls}:
            return ["", ""]
        sizes = [measured(partial(job, n)) for n in (1, 10)]
    return [" to ".join(figures) for figures in zip(*sizes, strict=True)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    for title, job in JOBS.items():
        if any(word in title for word in sys.argv[1:] or [""]):
            row = [title, *cells(job, "cpu"), *cells(job, "reference")]
            print("|", " | ".join(row), "|", flush=True)
