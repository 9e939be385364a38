"""Voxel query, as OpenPCDet calls it, against the CUDA kernel's loops."""

from itertools import product

import pytest
import torch

from compat._extensions.openpcdet.pointnet2_stack_cuda import voxel_query_wrapper

from .helpers import lattice


def by_loops(xyz, centre, cell, table, reach, radius, count):
    found = []
    for steps in product(*[range(-side, side + 1) for side in reach]):
        place = [at + step for at, step in zip(cell[1:], steps, strict=True)]
        if all(0 <= at < size for at, size in zip(place, table.shape[1:], strict=True)):
            point = int(table[(cell[0], *place)])
            if point >= 0 and not (xyz[point] - centre).square().sum() > radius**2:
                found.append(point)
    return (found + found[:1] * count)[:count] if found else [-1] + [0] * (count - 1)


@pytest.mark.verifies("voxel_query")
@pytest.mark.parametrize(
    ("reach", "radius", "count"), [((1, 2, 1), 2, 4), ((0, 0, 3), 3, 9), ((2, 1, 0), 1, 1)]
)
def test_it_matches_a_loop(reach, radius, count, backend):
    xyz, centres = lattice(50)[0], lattice(40)[0]
    table = (torch.randint(90, (2, 3, 5, 6)) - 40).int()
    cells = torch.cat([torch.randint(2, (40, 1)), torch.randint(-2, 6, (40, 3))], 1).int()
    cells[0, 1:], cells[1, 1:] = 2**31 - 1, -(2**31)  # As a diverged RoI gives.
    idx = torch.zeros(40, count, dtype=torch.int32)
    voxel_query_wrapper(40, 3, 5, 6, count, radius, *reach, centres, xyz, cells, table, idx)
    assert idx.tolist() == [
        by_loops(xyz, centre, cell, table, reach, radius, count)
        for centre, cell in zip(centres, cells.tolist(), strict=True)
    ]
    assert 0 < (idx[:, 0] < 0).sum() < 40
