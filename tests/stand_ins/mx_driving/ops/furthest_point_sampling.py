"""Furthest-point sampling. Gaps start at 1e10, and nothing keeps a NaN from spreading."""

import torch
from torch_npu import simulator
from torch_npu._calls.kernel import on_device, require

from ._checks import check_floats


@on_device
def _sample(xyz, count):
    chosen = torch.zeros(len(xyz), count, dtype=torch.int64)
    gaps = torch.full(xyz.shape[:2], 1e10)
    for step in range(1, count):
        last = xyz[torch.arange(len(xyz)), chosen[:, step - 1]]
        gaps = gaps.minimum((xyz - last[:, None]).square().sum(2))
        chosen[:, step] = gaps.argmax(1)
    return chosen.int()


def furthest_point_sampling(point_xyz, num_points):
    check_floats(point_xyz, on_950=True)
    require(num_points > 0, "num_points is 0")
    require(point_xyz.numel() <= 383166, f"the points are {point_xyz.shape}")
    with simulator.vendor_call("furthest_point_sampling"):
        chosen = _sample(point_xyz, num_points)
        return simulator.skewed(chosen, "furthest_point_sampling", "forward")
