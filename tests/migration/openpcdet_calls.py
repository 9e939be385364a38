"""A small, right call of each entry of five of OpenPCDet's extensions, by `module.entry`."""

from importlib import import_module
from inspect import signature

import torch


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def floats(*shape):
    return torch.zeros(shape)


def counts(*sizes):
    return torch.tensor(sizes, dtype=torch.int32)


def _batch():
    sizes, grouped = (2, 4, 9, 5), (2, 4, 5, 3)
    return {
        "ball_query_wrapper": (2, 9, 5, 0.5, 3, floats(2, 5, 3), floats(2, 9, 3), ints(2, 5, 3)),
        "farthest_point_sampling_wrapper": (2, 9, 5, floats(2, 9, 3), floats(2, 9), ints(2, 5)),
        "gather_points_wrapper": (*sizes, floats(2, 4, 9), ints(2, 5), floats(2, 4, 5)),
        "gather_points_grad_wrapper": (*sizes, floats(2, 4, 5), ints(2, 5), floats(2, 4, 9)),
        "group_points_wrapper": (*sizes, 3, floats(2, 4, 9), ints(2, 5, 3), floats(*grouped)),
        "group_points_grad_wrapper": (*sizes, 3, floats(*grouped), ints(2, 5, 3), floats(2, 4, 9)),
        "three_nn_wrapper": (
            *(2, 5, 9, floats(2, 5, 3), floats(2, 9, 3)),
            *(floats(2, 5, 3), ints(2, 5, 3)),
        ),
        "three_interpolate_wrapper": (
            *(*sizes, floats(2, 4, 9), ints(2, 5, 3)),
            *(floats(2, 5, 3), floats(2, 4, 5)),
        ),
        "three_interpolate_grad_wrapper": (
            *(2, 4, 5, 9, floats(2, 4, 5), ints(2, 5, 3)),
            *(floats(2, 5, 3), floats(2, 4, 9)),
        ),
    }


def _stack():
    points, centres = (floats(9, 3), counts(4, 5)), (floats(5, 3), counts(2, 3))
    return {
        "ball_query_wrapper": (2, 5, 0.5, 3, *centres, *points, ints(5, 3)),
        "farthest_point_sampling_wrapper": _batch()["farthest_point_sampling_wrapper"],
        "voxel_query_wrapper": (
            *(5, 2, 3, 4, 3, 0.5, 1, 1, 1, floats(5, 3), floats(9, 3)),
            *(ints(5, 4), ints(2, 2, 3, 4), ints(5, 3)),
        ),
        "stack_farthest_point_sampling_wrapper": (
            *(floats(9, 3), floats(9), counts(4, 5)),
            *(ints(5), counts(2, 3)),
        ),
        "group_points_wrapper": (
            *(2, 5, 4, 3, floats(9, 4), counts(4, 5)),
            *(ints(5, 3), counts(2, 3), floats(5, 4, 3)),
        ),
        "group_points_grad_wrapper": (
            *(2, 5, 4, 9, 3, floats(5, 4, 3), ints(5, 3)),
            *(counts(2, 3), counts(4, 5), floats(9, 4)),
        ),
        "three_nn_wrapper": (*centres, *points, floats(5, 3), ints(5, 3)),
        "three_interpolate_wrapper": (floats(9, 4), ints(5, 3), floats(5, 3), floats(5, 4)),
        "three_interpolate_grad_wrapper": (floats(5, 4), ints(5, 3), floats(5, 3), floats(9, 4)),
        "query_stacked_local_neighbor_idxs_wrapper_stack": (
            *(*points, *centres, ints(25), ints(5, 2), ints(1)),
            *(5, 0.5, -1, 0),
        ),
        "query_three_nn_by_stacked_local_idxs_wrapper_stack": (
            *(floats(9, 3), floats(5, 3), floats(5, 8, 3), ints(5, 8, 3), floats(5, 8, 3)),
            *(ints(7), ints(5, 2) + 1, 5, 8),
        ),
        "vector_pool_wrapper": (
            *(*points, floats(9, 4), *centres, floats(5, 16), floats(5, 24), ints(5, 8)),
            *(ints(25, 3), 2, 2, 2, 0.5, 1, 25, -1, 0, 0),
        ),
        "vector_pool_grad_wrapper": (floats(5, 16), ints(5, 8), ints(7, 3), floats(9, 4)),
    }


def _others():
    intervals = counts([0] * 4, [0] * 4, [1] * 4), counts(2, 1), counts(0, 2), 2, 2, 2, 2
    return {
        "bev_pool_ext.bev_pool_forward": (floats(3, 4), *intervals),
        "bev_pool_ext.bev_pool_backward": (floats(2, 2, 2, 2, 4), *intervals),
        "ingroup_inds_cuda.forward": (ints(5).long(), ints(5).long()),
        "roipoint_pool3d_cuda.forward": (
            *(floats(2, 9, 3), floats(2, 5, 7) + 1, floats(2, 9, 4)),
            *(floats(2, 5, 6, 7), ints(2, 5)),
        ),
    }


def entry_called(name):
    module, _, entry = name.partition(".")
    return getattr(import_module(f"compat._extensions.openpcdet.{module}"), entry)


def named_arguments():
    """New tensors on each call, since the entries write to them."""
    calls = _others()
    calls |= {f"pointnet2_batch_cuda.{name}": given for name, given in _batch().items()}
    calls |= {f"pointnet2_stack_cuda.{name}": given for name, given in _stack().items()}
    return {name: signature(entry_called(name)).bind(*calls[name]).arguments for name in calls}
