"""Calls that launch every kernel of sparse convolution and pooling."""

from unittest import mock

import torch

from compat._ops.sparse.conv import sparse_conv
from compat._ops.sparse.geometry import make_window, strided_geometry, submanifold_geometry
from compat._ops.sparse.pool import sparse_max_pool
from compat.backends.triton.sparse import conv
from compat.backends.triton.sparse import geometry as sparse_tables

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


def work(learning, train):
    indices = torch.tensor([[0, 1, 2, 3], [1, 2, 2, 2]])
    same = submanifold_geometry(indices, (41, 1600, 1408), 4, make_window(3, 3))
    halved = strided_geometry(indices, (41, 2**20, 2**20), 4, make_window(3, 3, 2, 1))

    def layer(dtype, ins, outs, geometry):
        weight, bias = learning(dtype, outs, 3, 3, 3, ins), learning(dtype, outs)
        return sparse_conv(learning(dtype, 2, ins), weight, bias, geometry)

    with mock.patch.object(sparse_tables, "_tile_for", return_value=128):  # As on a whole scan.
        train(layer(HALF, 128, 128, same))
    coarse = strided_geometry(indices, (41, 16, 14), 4, make_window(3, 3, 2, 1))
    sparse_tables.table_of(coarse, to_inputs=True, by_taps=True)
    train(layer(SINGLE, 64, 64, halved))
    with mock.patch.object(conv, "run_tuned", lambda run, choices, *_: run(choices[-1])):
        layer(BRAIN, 5, 16, halved)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        layer(SINGLE, 32, 32, same)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    train(sparse_max_pool(learning(SINGLE, 2, 32), halved))


def every_choice(learning, train):
    """Each choice of the tuning, at the largest blocks, the smallest, and those of 96 channels."""

    def run_all(run, choices, *_):
        return [run(choice) for choice in choices][-1]

    for dtype, tf32, ins, outs, tile in (
        (HALF, False, 128, 128, 128),
        (HALF, False, 5, 16, 32),
        (BRAIN, False, 96, 96, 64),
        (SINGLE, False, 64, 64, 128),
        (SINGLE, True, 64, 96, 32),
    ):
        with (
            mock.patch.object(conv, "run_tuned", run_all),
            mock.patch.object(conv, "_precision", return_value="tf32" if tf32 else "ieee"),
            mock.patch.object(sparse_tables, "_tile_for", return_value=tile),
        ):
            indices = torch.tensor([[0, 1, 2, 3], [0, 2, 2, 2]])
            same = submanifold_geometry(indices, (4, 4, 4), 1, make_window(3, 3))
            weight = learning(dtype, outs, 3, 3, 3, ins)
            train(sparse_conv(learning(dtype, 2, ins), weight, None, same))
