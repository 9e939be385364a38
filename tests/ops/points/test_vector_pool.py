"""The vector pools, as OpenPCDet calls them, against the CUDA kernels' loops in float32.

Coordinates are halves, so that distances tie and points fall on the faces of cubes and of cells.
"""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from compat._extensions.openpcdet import pointnet2_stack_cuda as stack
from compat._ops.points.vector_pool import stacked_neighbours, vector_pool

from .helpers import leaf

SIZES, CENTRE_SIZES = [300, 0, 4, 70], [5, 2, 0, 4]
CENTRES = sum(CENTRE_SIZES)


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def halves(*shape):
    return torch.randint(-4, 5, (*shape, 3)) / 2


def scene():
    """The points, their counts, the centres and their counts."""
    sizes = torch.tensor([SIZES, CENTRE_SIZES], dtype=torch.int32)
    return halves(sum(SIZES)), sizes[0], halves(CENTRES), sizes[1]


def neighbours(xyz, centres, centre, reach, kind):
    """Yield the row of each point that a centre's thread does not skip, and its offset."""
    sample = np.repeat(range(len(SIZES)), CENTRE_SIZES)[centre]
    offsets = (xyz - centres[centre]).numpy()
    for row in range(sum(SIZES[:sample]), sum(SIZES[: sample + 1])):
        offset = offsets[row]
        if not (offset @ offset > reach**2 if kind == 1 else abs(offset).max() > reach):
            yield row, offset


@pytest.mark.verifies("stacked_neighbours")
@pytest.mark.parametrize(("kind", "nsample"), [(0, -1), (1, 0), (2, 5), (1, 1)])
@pytest.mark.parametrize("average", [2, 200])
def test_the_lists_match_a_loop_as_far_as_there_is_room(kind, nsample, average, backend):
    xyz, sizes, centres, centre_sizes = scene()
    lists = [[row for row, _ in neighbours(xyz, centres, n, 1.5, kind)] for n in range(CENTRES)]
    lists = [rows[: nsample if nsample > 0 else None] for rows in lists]
    found, start_len, end = ints(3000) - 7, ints(CENTRES, 2), ints(1) + 3
    stack.query_stacked_local_neighbor_idxs_wrapper_stack(
        xyz, sizes, centres, centre_sizes, found, start_len, end, average, 1.5, nsample, kind
    )
    expected = [-7] * 3
    for rows, place in zip(lists, start_len.tolist(), strict=True):
        assert place == [len(expected), len(rows)]
        expected += rows
    assert end.item() == len(expected)
    assert found.tolist() == (expected[: average * CENTRES] + [-7] * 3000)[:3000]


@pytest.mark.parametrize("nsample", [-1, 2000])
def test_a_list_ends_at_1000_points(nsample, backend):
    xyz, size, one = torch.rand(5000, 3), ints(1) + 5000, ints(1) + 1
    xyz[::2] += 9
    found, start_len = ints(2000), ints(1, 2)
    stack.query_stacked_local_neighbor_idxs_wrapper_stack(
        xyz, size, xyz[1:2], one, found, start_len, ints(1), 2000, 1.0, nsample, 0
    )
    assert (start_len.tolist(), found[:1001].tolist()) == ([[0, 1000]], [*range(1, 2000, 2), 0])


def test_a_few_points_far_apart_in_a_large_cloud_keep_their_order(backend):
    xyz, rows = torch.rand(9000, 3) + 5, [3, 4100, 8999]
    xyz[rows], xyz[7] = torch.tensor([[0.5], [-0.5], [0]]), math.nan
    found = stacked_neighbours(xyz, torch.zeros(1, 3), ints(1) + 9000, ints(1) + 1, 1.0, 9, False)
    assert [each.tolist() for each in found] == [rows, [3]]


@pytest.mark.verifies("three_nn_among")
@pytest.mark.parametrize("cells", [1, 27])
def test_the_three_nearest_of_a_list_match_a_loop(cells, backend):
    xyz, targets, members = halves(40), halves(6, cells), torch.randint(40, (50,)).int()
    start_len = torch.tensor([[5, 30], [50, 0], [0, 1], [48, 2], [1, 3], [0, 50]]).int()
    rows, squares = ints(6, cells, 3), torch.zeros(6, cells, 3)
    stack.query_three_nn_by_stacked_local_idxs_wrapper_stack(
        xyz, halves(6), targets, rows, squares, members, start_len, 6, cells
    )
    for centre, (start, length) in enumerate(start_len.tolist()):
        for cell, target in enumerate(targets[centre]):
            distances = (xyz - target).square().sum(1).tolist()
            listed = members[start : start + length].tolist()
            best = sorted(listed, key=distances.__getitem__)
            best = (best + best[:1] * 2)[:3] or [-1] * 3
            assert rows[centre, cell].tolist() == best
            assert squares[centre, cell].tolist() == [[*distances, math.inf][n] for n in best]


def pool_by_loops(xyz, features, centres, grid, reach, channels, nsample, kind, first):
    cells, reach = math.prod(grid), np.float32(reach)
    sums, offsets = torch.zeros(CENTRES, cells, channels), torch.zeros(CENTRES, cells, 3)
    counts, members = ints(CENTRES, cells), []
    for centre in range(CENTRES):
        for row, offset in neighbours(xyz, centres, centre, reach, kind):
            x, y, z = np.floor((offset + reach) / (reach * 2 / np.float32(grid))).astype(int)
            cell = min(int((x * grid[1] + y) * grid[2] + z), cells - 1)
            if first and counts[centre, cell]:
                continue
            for block in features[row].split(channels):
                sums[centre, cell] = block + (0 if first else sums[centre, cell])
            offsets[centre, cell] += torch.from_numpy(offset)
            counts[centre, cell] += 1
            members.append([row, centre, cell])
            if counts[centre].sum() == nsample:
                break
    return sums.flatten(1), offsets.flatten(1), counts, members


@pytest.mark.verifies("vector_pool")
@pytest.mark.parametrize("first", [0, 1], ids=["average", "first"])
@pytest.mark.parametrize(
    ("grid", "reach", "channels", "nsample", "kind"),
    [((3, 3, 3), 1.5, 6, -1, 0), ((2, 1, 3), 1.0, 2, 4, 0), ((3, 2, 2), 2.0, 3, 9, 1)],
)
def test_pooling_and_its_gradient_match_loops(grid, reach, channels, nsample, kind, first, backend):
    (xyz, sizes, centres, centre_sizes), features = scene(), torch.randn(sum(SIZES), 6)
    *expected, members = pool_by_loops(
        xyz, features, centres, grid, reach, channels, nsample, kind, first
    )
    given = xyz, sizes, features, centres, centre_sizes
    # OpenPCDet calls again with more room when it learns that there was too little.
    for room, use_xyz in [(3, 0), (len(members), 1)]:
        buffers, found = [torch.zeros_like(each) for each in expected], ints(len(members), 3) - 1
        settings = *grid, reach, use_xyz, room, nsample, kind, first
        assert stack.vector_pool_wrapper(*given, *buffers, found, *settings) == len(members)
        assert (found[room:] == -1).all()
        assert_close(buffers, [expected[0], expected[1] * use_xyz, expected[2]])
    assert sorted(found.tolist()) == sorted(members)

    grad, total = torch.randn_like(expected[0]), torch.randn_like(features)
    wanted, counts = total.clone(), expected[2]
    for row, centre, cell in members:
        share = grad.view(CENTRES, -1, channels)[centre, cell] / counts[centre, cell]
        wanted[row] += share.repeat(6 // channels)
    stack.vector_pool_grad_wrapper(grad, counts, found, total)
    assert_close(total, wanted)


@pytest.mark.parametrize("first", [False, True])
def test_a_crowd_at_one_place_gives_its_first_points(first, backend):
    xyz = torch.zeros(900, 3)
    xyz[:300], xyz[700] = 9, -0.5
    stacks = xyz, xyz[-1:], ints(1) + 900, ints(1) + 1
    members = vector_pool(xyz, *stacks, 1.0, 2, False, (2, 2, 2), first)[3].tolist()
    assert members == ([[700, 0, 0], [300, 0, 7]] if first else [[300, 0, 7], [301, 0, 7]])


def test_the_sums_have_the_features_gradient(backend):
    stacks = halves(9), halves(2), ints(1) + 9, ints(1) + 2

    def sums(features):
        return vector_pool(features, *stacks, 2.0, 99, False, (2, 1, 1), False)[0]

    assert torch.autograd.gradcheck(sums, leaf(9, 2))
