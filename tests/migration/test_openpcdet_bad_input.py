"""OpenPCDet's extensions name the argument that is wrong, and then have written nothing."""

import math

import pytest
import torch

from compat._extensions.openpcdet import iou3d_nms_cuda, roiaware_pool3d_cuda

from .openpcdet_calls import counts, entry_called, floats, ints, named_arguments

CALLS = named_arguments()
STACK = "pointnet2_stack_cuda"
LISTS = f"{STACK}.query_stacked_local_neighbor_idxs_wrapper_stack"
NEAREST = f"{STACK}.query_three_nn_by_stacked_local_idxs_wrapper_stack"
BUFFERS = """
    cumsum dist2 grad_features grad_points grad_support_features new_features new_local_xyz
    new_xyz_grid_dist2 new_xyz_grid_idxs out out_inds pooled_empty_flag pooled_features
"""
SEARCHES = ("ball_query", "voxel_query", "farthest", "stack_farthest", "three_nn")


def buffers_of(entry):
    names = [name for name in CALLS[entry] if name in BUFFERS.split()]
    if entry.partition(".")[2].startswith(SEARCHES):
        names.append("idx")
    if entry == LISTS:
        names += ["stack_neighbor_idxs", "start_len"]
    if entry.endswith("vector_pool_wrapper"):
        names += ["point_cnt_of_grid", "grouped_idxs"]
    return names


def assert_refused(entry, name, value, match=None):
    given = named_arguments()[entry] | {name: value}
    buffers = [given[each].fill_(3) for each in buffers_of(entry) if each != name]
    with pytest.raises((ValueError, TypeError), match=match or rf"\b{name}\b"):
        entry_called(entry)(*given.values())
    assert all((buffer == 3).all() for buffer in buffers)


SPOILERS = {
    "short": lambda buffer: buffer[..., :-1],
    "another rank": lambda buffer: buffer[None],
    "another kind": lambda buffer: buffer.int() if buffer.is_floating_point() else buffer.float(),
    "another device": lambda buffer: buffer.to("meta"),
    "expanded": lambda buffer: buffer[:1].expand(max(len(buffer), 2), *buffer.shape[1:]),
    "no tensor": lambda buffer: None,
}


@pytest.mark.parametrize("entry", [entry for entry in CALLS if buffers_of(entry)])
def test_a_wrong_buffer(entry):
    for name in buffers_of(entry):
        for fault, spoil in SPOILERS.items():
            # Only these buffers say how many channels there are, so the error is the other's.
            if fault == "short" and name == "grad_support_features":
                assert_refused(entry, name, spoil(CALLS[entry][name]), "divides the points' 3")
            else:
                assert_refused(entry, name, spoil(CALLS[entry][name]))


@pytest.mark.parametrize("entry", [entry for entry in CALLS if buffers_of(entry)])
def test_nothing_is_written_around_a_buffer(entry):
    plain, framed, frames = named_arguments()[entry], named_arguments()[entry], []
    for name in buffers_of(entry):
        frames.append(plain[name].new_full([size + 2 for size in plain[name].shape], 77))
        framed[name] = frames[-1][(slice(1, -1),) * plain[name].dim()].copy_(plain[name])
    assert entry_called(entry)(*plain.values()) == entry_called(entry)(*framed.values())
    for name, frame in zip(buffers_of(entry), frames, strict=True):
        assert torch.equal(framed[name], plain[name])
        framed[name].fill_(77)
        assert (frame == 77).all()


def test_buffers_that_share_memory():
    nearest, group = f"{STACK}.three_nn_wrapper", f"{STACK}.group_points_wrapper"
    assert_refused(nearest, "dist2", floats(7).unfold(0, 3, 1), "dist2 overlaps itself")
    memory = floats(1000)
    given = named_arguments()[nearest]
    given |= {"dist2": memory[:15].view(5, 3), "idx": memory[14:29].view(torch.int32).view(5, 3)}
    with pytest.raises(ValueError, match="dist2 and idx must not share memory"):
        entry_called(nearest)(*given.values())
    given = named_arguments()[group]
    given |= {
        name: memory[: given[name].numel()].view_as(given[name]) for name in ("features", "out")
    }
    with pytest.raises(ValueError, match="out and features must not share memory"):
        entry_called(group)(*given.values())
    assert not memory.any()


def test_buffers_may_be_the_columns_of_one_table():
    entry, table = f"{STACK}.three_nn_wrapper", floats(5, 6)
    plain = named_arguments()[entry]
    columns = plain | {"dist2": table[:, :3], "idx": table.view(torch.int32)[:, 3:]}
    for given in (plain, columns):
        entry_called(entry)(*given.values())
    assert all(torch.equal(plain[name], columns[name]) for name in ("dist2", "idx"))


@pytest.mark.parametrize("entry", [entry for entry in CALLS if buffers_of(entry)])
def test_buffers_that_were_made_in_inference_mode(entry):
    plain = named_arguments()[entry]
    with torch.inference_mode():
        made = plain | {name: plain[name].clone() for name in buffers_of(entry)}
    assert entry_called(entry)(*made.values()) == entry_called(entry)(*plain.values())
    assert all(torch.equal(made[name], plain[name]) for name in buffers_of(entry))


@pytest.mark.parametrize("entry", [entry for entry in CALLS if "cnt" in " ".join(CALLS[entry])])
def test_counts_that_do_not_add_up(entry):
    for name, sizes in CALLS[entry].items():
        if name.endswith("batch_cnt"):
            for wrong in (sizes + 1, counts(-1, int(sizes.sum()) + 1), sizes.float(), sizes[None]):
                assert_refused(entry, name, wrong)


@pytest.mark.parametrize("entry", [e for e in CALLS if "idx" in set(CALLS[e]) - {*buffers_of(e)}])
@pytest.mark.parametrize("index", [-1, 9, 2**31 - 1])
def test_an_index_outside_its_tensor(entry, index):
    assert_refused(entry, "idx", CALLS[entry]["idx"] + index, f"idx holds {index}, outside")


@pytest.mark.parametrize("entry", [entry for entry in CALLS if "b" in CALLS[entry]])
def test_a_size_that_is_not_the_tensors(entry):
    for name in {"b", "c", "n", "m", "npoints"} & CALLS[entry].keys():
        assert_refused(entry, name, CALLS[entry][name] - 1, "shape|add up|outside")


@pytest.mark.parametrize(
    ("entry", "name", "value"),
    [
        (f"{STACK}.group_points_wrapper", "idx", ints(5, 3) + 4),  # It is the next sample's.
        (f"{STACK}.ball_query_wrapper", "radius", math.nan),
        (f"{STACK}.ball_query_wrapper", "nsample", 0),
        (f"{STACK}.stack_farthest_point_sampling_wrapper", "num_sampled_points", counts(6, -1)),
        (f"{STACK}.voxel_query_wrapper", "new_coords", ints(5, 4) + 2),
        (f"{STACK}.voxel_query_wrapper", "new_coords", ints(5, 4) - 1),
        (f"{STACK}.voxel_query_wrapper", "point_indices", ints(2, 2, 3, 4) + 9),
        (f"{STACK}.voxel_query_wrapper", "radius", -1.0),
        (f"{STACK}.vector_pool_wrapper", "pooling_type", 2),
        (f"{STACK}.vector_pool_wrapper", "num_grid_y", 0),
        (f"{STACK}.vector_pool_wrapper", "max_neighbour_distance", math.inf),
        (f"{STACK}.vector_pool_wrapper", "grouped_idxs", ints(24, 3)),
        (f"{STACK}.vector_pool_grad_wrapper", "grouped_idxs", counts([9, 0, 0])),
        (f"{STACK}.vector_pool_grad_wrapper", "grouped_idxs", counts([0, 0, 8])),
        (f"{STACK}.vector_pool_grad_wrapper", "grouped_idxs", counts([0, -1, 0])),
        (LISTS, "cumsum", counts(-1)),
        (NEAREST, "start_len", ints(5, 2) + 4),
        (NEAREST, "start_len", ints(5, 2) - 1),
        (NEAREST, "stack_neighbor_idxs", ints(7) + 9),
        ("ingroup_inds_cuda.forward", "group_inds", floats(5)),
        *[
            (f"bev_pool_ext.bev_pool_{way}", name, value)
            for way in ("forward", "backward")
            for name, value in [
                ("interval_starts", counts(0, 3)),
                ("interval_lengths", counts(2, 2)),
                ("interval_lengths", counts(2, 0)),
                ("interval_lengths", counts(3, 1)),  # The two overlap.
                ("geom_feats", ints(3, 4)),  # The two have one cell.
                ("geom_feats", counts([0, 2, 0, 0], [0] * 4, [1] * 4)),
                ("geom_feats", ints(3, 4) - 1),
                ("w", 2.0),
            ]
        ],
    ],
)
def test_other_faults(entry, name, value):
    assert_refused(entry, name, value)


def test_the_box_extensions_check_their_buffers_too():
    boxes, points = (
        torch.rand(3, 7) + torch.arange(3.0)[:, None] * torch.eye(7)[0] * 9,
        floats(4, 3),
    )
    pool = boxes, points, floats(4, 2), ints(3, 1, 1, 1, 2), ints(3, 1, 1, 1, 5)
    for name, entry, given in [
        ("result", iou3d_nms_cuda.boxes_iou_bev_gpu, (boxes[:2], boxes, floats(3, 2))),
        ("result", iou3d_nms_cuda.boxes_iou_bev_gpu, (boxes, boxes, ints(3, 3))),
        ("keep", iou3d_nms_cuda.nms_gpu, (boxes, ints(2).long(), 0.5)),
        ("flags", roiaware_pool3d_cuda.points_in_boxes_cpu, (boxes[:1], points, ints(3, 4))),
        ("pooled", roiaware_pool3d_cuda.forward, (*pool, floats(3, 2, 1, 1, 2), 0)),
        ("argmax", roiaware_pool3d_cuda.backward, (pool[4], pool[3], floats(3), floats(4, 2), 0)),
    ]:
        with pytest.raises((ValueError, TypeError), match=name):
            entry(*given)
