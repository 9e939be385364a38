"""Each function of pointops, against loops that follow its CUDA source."""

import pytest
import torch
from torch.testing import assert_close

import compat
from compat import pointops
from compat._base import deferred_checks

from ...ops.points import pointcept_loops as loops
from ...ops.points.helpers import assert_same_with_gradients, furthest_by_thread, lattice, leaf

searches = pytest.mark.only_backend("cpu", "reference")
SIZES, NEW_SIZES = [21, 0, 2, 13], [5, 0, 3, 4]
OFFSET, NEW_OFFSET = torch.tensor([SIZES, NEW_SIZES]).cumsum(1)


@pytest.fixture
def clouds():
    return torch.randn(36, 3, dtype=torch.float64), torch.randn(12, 3, dtype=torch.float64)


def as_tensors(choose, clouds, count):
    each_centre = loops.squares_in_own_sample(*clouds, SIZES, NEW_SIZES)
    table = [loops.padded(choose(candidates), count) for candidates in each_centre]
    rows, squares = torch.tensor(table, dtype=torch.float64).unbind(2)
    return rows.int(), squares.sqrt()


def nearest(clouds, count):
    return as_tensors(lambda candidates: loops.nearest(candidates, count), clouds, count)


def row_or_zeros(features, row):
    return features[row] * (row >= 0)


def stacked(function, idx):
    """`function(centre, slot, row)` for each entry of `idx`."""
    lines = [[function(n, *each) for each in enumerate(rows)] for n, rows in enumerate(idx)]
    return torch.stack([torch.stack(line) for line in lines])


@searches
def test_knn_query_pads_with_minus_one_at_a_distance_of_1e5(backend, clouds):
    xyz, centres = clouds
    assert_close(pointops.knn_query(4, xyz, OFFSET, centres, NEW_OFFSET), nearest(clouds, 4))
    own, distances = pointops.knn_query(1, xyz.half(), OFFSET.int(), centres)
    assert own[:, 0].tolist() == list(range(36))
    assert_close(distances, torch.zeros(36, 1))
    far = torch.tensor([[0.0, 0, 0], [2e5, 0, 0]])
    assert pointops.knn_query(2, far, torch.tensor([2]))[0].tolist() == [[0, -1], [1, -1]]


@searches
def test_ball_query_gives_true_distances_in_a_full_ball_too(backend, clouds):
    def choose(candidates):
        return loops.spread_evenly(loops.in_shell(candidates, 0.5, 2), 4)

    found = pointops.ball_query(4, 2, 0.5, clouds[0], OFFSET, clouds[1], NEW_OFFSET)
    assert_close(found, as_tensors(choose, clouds, 4))


@searches
def test_random_ball_query_draws_one_permutation_for_each_sample(backend, clouds):
    torch.manual_seed(1)
    orders = {size: torch.randperm(size, dtype=torch.int32).tolist() for size in SIZES}

    def choose(candidates):
        return loops.in_shell([candidates[n] for n in orders[len(candidates)]], 0.5, 2)

    torch.manual_seed(1)
    found = pointops.random_ball_query(4, 2, 0.5, clouds[0], OFFSET, clouds[1], NEW_OFFSET)
    assert_close(found, as_tensors(choose, clouds, 4))


@searches
def test_farthest_point_sampling_counts_rows_from_the_batchs_start(backend):
    xyz = torch.tensor([0.0, 1, 5, 3, 10, 12, 11])[:, None] * torch.eye(3)[0]
    chosen = pointops.farthest_point_sampling(xyz, torch.tensor([4, 7]), torch.tensor([3, 7]))
    assert_close(chosen, torch.tensor([0, 2, 3, 4, 5, 6, 4], dtype=torch.int32))


@searches
@pytest.mark.parametrize(("largest", "threads"), [(7, 4), (45, 32), (1100, 1024)])
def test_farthest_point_sampling_settles_ties_by_thread(backend, largest, threads):
    """The largest sample decides how many threads each one has."""
    small, large = lattice(6)[0], lattice(largest)[0]
    offset, new_offset = torch.tensor([[6, 6 + largest], [5, 17]])
    chosen = pointops.farthest_point_sampling(torch.cat([small, large]), offset, new_offset)
    assert chosen[:5].tolist() == furthest_by_thread(small, 5, threads)
    assert (chosen[5:] - 6).tolist() == furthest_by_thread(large, 12, threads)


@pytest.mark.parametrize("end", [1.5, torch.nan, torch.inf])
def test_an_offset_of_floats_must_be_whole(end):
    assert pointops.offset2batch(torch.tensor([1.0, 3.0])).tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match="offset must hold whole numbers"):
        pointops.offset2batch(torch.tensor([end, 3.0]))


@pytest.mark.parametrize("batch", [[-1, 0], [0.0, 1.0]])
def test_a_batch_must_hold_the_numbers_of_samples(batch):
    with pytest.raises((ValueError, TypeError), match="batch must"):
        pointops.batch2offset(torch.tensor(batch))


def test_grouping_gives_zeros_for_a_missing_neighbour():
    feat, xyz, centres, idx = leaf(7, 5), leaf(7, 3), leaf(4, 3), torch.randint(-1, 7, (4, 6))
    idx[0, 1] = -1
    expected = stacked(
        lambda n, _, row: torch.cat([xyz[row] - centres[n], feat[row]]) * (row >= 0), idx
    )
    grouped = pointops.grouping(idx.int(), feat, xyz, centres, with_xyz=True)
    assert_same_with_gradients(grouped, expected, feat, xyz, centres)
    assert_same_with_gradients(pointops.grouping(idx, feat, xyz), expected[..., 3:], feat)
    assert_same_with_gradients(pointops.grouping2(feat, idx), expected[..., 3:], feat)


@pytest.mark.parametrize("interpolate", [pointops.interpolation, pointops.interpolation2])
def test_interpolation_weighs_by_inverse_distance(clouds, interpolate):
    feat, (idx, distances) = leaf(36, 5), nearest(clouds, 3)
    closeness = 1 / (distances + 1e-8)
    terms = stacked(lambda n, slot, row: feat[row] * closeness[n, slot] / closeness[n].sum(), idx)
    assert_same_with_gradients(interpolate(*clouds, feat, OFFSET, NEW_OFFSET), terms.sum(1), feat)


def test_subtraction():
    first, second, idx = leaf(5, 3), leaf(7, 3), torch.randint(-1, 7, (5, 4))
    expected = stacked(lambda n, _, row: first[n] - row_or_zeros(second, row), idx)
    assert_same_with_gradients(pointops.subtraction(first, second, idx), expected, first, second)


@pytest.mark.parametrize("width", [1, 2, 5, 7])
def test_aggregation_repeats_its_weights_along_the_channels(width):
    leaves = features, position, weight = leaf(7, 5), leaf(6, 4, 5), leaf(6, 4, width)
    idx, shared = torch.randint(-1, 7, (6, 4)), [channel % width for channel in range(5)]
    terms = stacked(
        lambda n, slot, row: (
            (row_or_zeros(features, row) + position[n, slot]) * weight[n, slot, shared]
        ),
        idx,
    )
    assert_same_with_gradients(pointops.aggregation(*leaves, idx), terms.sum(1), *leaves)


def test_the_two_steps_of_attention_are_a_dense_ones_at_the_pairs():
    query, key, scale, weight = leaf(5, 2, 3), leaf(5, 2, 3), leaf(3), leaf(17, 2)
    targets, sources = torch.randint(4, (2, 17))
    expected = torch.einsum("tgc,sgc,c->tsg", query, key, scale)[targets, sources]
    related = pointops.attention_relation_step(query, key, scale, targets, sources.int())
    assert_same_with_gradients(related, expected, query, key, scale)

    one_hot = torch.eye(5, dtype=torch.float64)
    expected = torch.einsum("pt,ps,pg,sgc->tgc", one_hot[targets], one_hot[sources], weight, key)
    fused = pointops.attention_fusion_step(weight, key, targets, sources)
    assert_same_with_gradients(fused, expected, weight, key)


def test_a_search_and_a_grouping_in_one_call(clouds):
    (xyz, centres), feat = clouds, leaf(36, 2)
    stacks = xyz, OFFSET, centres, NEW_OFFSET
    for found, (idx, _) in [
        (pointops.knn_query_and_group(feat, *stacks, None, 4, True), nearest(clouds, 4)),
        (
            pointops.ball_query_and_group(feat, *stacks, None, 2, 0.5, 4, True),
            pointops.ball_query(4, 2, 0.5, *stacks),
        ),
    ]:
        assert_close(found, (pointops.grouping(idx, feat, xyz, centres, True), idx))
        assert_close(pointops.knn_query_and_group(feat, xyz, idx=idx)[0], found[0][..., 3:])


def test_query_and_group_shortens_its_steps_in_a_small_sample(clouds):
    (xyz, centres), feat = clouds, leaf(36, 2)
    # The original's three steps of a third add up to a little under 1.
    ranks = [[0, 5, 10, 15]] * 5 + [[0, 0, 0, 0]] * 3 + [[0, 4, 8, 12]] * 4
    idx = nearest(clouds, 16)[0].gather(1, torch.tensor(ranks))
    args = 4, xyz, centres, feat, None, OFFSET, NEW_OFFSET, 4
    assert_close(pointops.query_and_group(*args, with_feat=False), idx)
    assert_close(pointops.query_and_group(*args, with_xyz=False), (feat[idx], idx))
    idx[0, 0] = -1
    grouped, _ = pointops.query_and_group(4, xyz, centres, feat, idx, OFFSET, NEW_OFFSET)
    assert_close(grouped, torch.cat([xyz[idx] - centres[:, None], feat[idx]], 2))


def test_offsets_and_batches():
    batch = pointops.offset2batch(torch.tensor([2, 2, 3], dtype=torch.int32))
    assert_close(batch, torch.tensor([0, 0, 2]))
    assert_close(pointops.batch2offset(batch), torch.tensor([2, 2, 3], dtype=torch.int32))


def calls_on(points, dtype=torch.float32):
    """A call of each function that has features, on so many points."""
    xyz, ends = torch.randn(points, 3), torch.tensor([points])
    feat, idx = (
        torch.randn(points, 4, dtype=dtype, requires_grad=True),
        torch.zeros(points, 2).int(),
    )
    heads, pairs = feat.view(points, 2, 2), idx.unbind(1)
    return [
        pointops.knn_query_and_group(feat, xyz, ends, nsample=2, with_xyz=True)[0],
        pointops.ball_query_and_group(feat, xyz, ends, max_radio=1, nsample=2)[0],
        pointops.query_and_group(2, xyz, xyz, feat, None, ends, ends, 1)[0],
        pointops.interpolation(xyz, xyz, feat, ends, ends),
        pointops.subtraction(feat, feat, idx),
        pointops.aggregation(feat, feat[:, None].expand(-1, 2, -1), heads, idx),
        pointops.attention_relation_step(heads, heads, torch.ones(2), *pairs),
        pointops.attention_fusion_step(feat[:, :2], heads, *pairs),
    ]


@pytest.mark.parametrize(("points", "dtype"), [(0, torch.float32), (5, torch.float16)])
def test_results_are_float32_under_autocast_and_may_be_empty(points, dtype):
    with torch.autocast("cpu", torch.bfloat16):
        results = calls_on(points, dtype)
    assert {(len(result), result.dtype) for result in results} == {(points, torch.float32)}
    sum(result.sum() for result in results).backward()


XYZ, ENDS, ROWS = torch.zeros(4, 3), torch.tensor([1, 4]), torch.zeros(4, 2, dtype=torch.int32)
HEADS = XYZ[:, None]


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        ("knn_query", (2, XYZ, torch.tensor([1, 5])), "offset must end at 4"),
        ("knn_query", (2, XYZ, torch.tensor([5, 4])), "offset must rise"),
        ("knn_query", (2, XYZ, ENDS, XYZ[:3], ENDS), "new_offset must end at 3"),
        ("knn_query", (2, XYZ, ENDS, XYZ, ENDS[1:]), r"new_offset must have shape \[2\]"),
        ("knn_query", (0, XYZ, ENDS), "nsample must be at least 1"),
        ("knn_query", (2, XYZ[:, :2], ENDS), r"xyz must have shape \[points, 3\]"),
        ("ball_query", (2, 1, 1, XYZ, ENDS), "min_radius must be 0 or more and below"),
        ("farthest_point_sampling", (XYZ, ENDS, -ENDS), "new_offset must rise"),
        ("farthest_point_sampling", (XYZ, torch.tensor([0, 4]), ENDS), "new_offset asks for 1"),
        ("grouping", (ROWS + 4, XYZ, XYZ), r"idx must lie in \[-1, 3\], but holds 4"),
        ("grouping", (ROWS[:3], XYZ, XYZ, XYZ, True), r"new_xyz must have shape \[3, 3\]"),
        ("subtraction", (XYZ, XYZ, ROWS - 2), "idx must lie in"),
        ("interpolation", (XYZ, XYZ, XYZ[:3], ENDS, ENDS), "feat must have shape"),
        ("aggregation", (XYZ, HEADS, HEADS, ROWS), "position must have shape"),
        ("attention_fusion_step", (XYZ[:2, :1], HEADS, ENDS, ENDS * 0), "index_target must lie"),
        ("attention_relation_step", (HEADS, HEADS, XYZ[0], ENDS * 0, -ENDS), "index_refer must"),
        ("knn_query_and_group", (XYZ, XYZ, ENDS), "nsample and offset must be given"),
    ],
)
def test_bad_input_is_named(function, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(pointops, function)(*args)


def test_where_checks_do_not_wait_a_stray_index_gives_nan_and_a_later_error(monkeypatch):
    monkeypatch.setattr(deferred_checks, "_boards", {})
    monkeypatch.setattr(deferred_checks, "DEVICE_TYPES", {"cpu"})
    grouped = pointops.grouping2(XYZ, torch.tensor([[0, 4, -1]]))
    assert grouped.isnan().all(2).tolist() == [[False, True, False]]
    with pytest.raises(ValueError, match="pointops: an index lies outside the points"):
        compat.synchronize()
