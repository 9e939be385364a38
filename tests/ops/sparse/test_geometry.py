"""The sites that a layer reaches, against a plain loop over the sites and the taps."""

import itertools

import pytest
import torch

from compat._ops.sparse.geometry import (
    make_window,
    sparse_output_sites,
    strided_geometry,
    transposed_geometry,
)

# The shape, and then the kernel's size, stride, padding and dilation along each axis.
CASES = {
    "line": ((13,), (3,), (2,), (1,), (2,)),
    "uneven": ((11, 6), (2, 3), (3, 1), (0, 2), (1, 2)),
    "halving": ((7, 9, 5), (3, 3, 3), (2, 2, 2), (1, 1, 1), (1, 1, 1)),
    "four_axes": ((3, 5, 4, 7), (1, 2, 3, 2), (1, 2, 1, 3), (0, 1, 1, 0), (1, 1, 1, 1)),
}


def strided_reach(place, side, size, stride, padding, dilation):
    """The outputs along one axis whose windows hold this place."""
    starts = range(-padding, side + padding - dilation * (size - 1), stride)
    windows = [range(start, start + dilation * size, dilation) for start in starts]
    return [output for output, window in enumerate(windows) if place in window]


def transposed_reach(place, side, size, stride, padding, dilation):
    """The outputs along one axis that this place's window holds. spconv's size has no dilation."""
    outputs = range((side - 1) * stride - 2 * padding + size)
    window = [place * stride - padding + tap * dilation for tap in range(size)]
    return [output for output in window if output in outputs]


@pytest.mark.verifies("sparse_output_sites")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("build", "reach"),
    [(strided_geometry, strided_reach), (transposed_geometry, transposed_reach)],
    ids=["strided", "transposed"],
)
def test_output_sites_match_a_loop(backend, cloud, build, reach, case):
    shape, *window = CASES[case]
    indices, expected = cloud(11, shape, batch_size=3).indices, set()
    for sample, *site in indices.tolist():
        expected.update(itertools.product([sample], *map(reach, site, shape, *window)))
    actual = sparse_output_sites(build(indices, shape, 3, make_window(len(shape), *window)))
    assert actual.dtype == torch.int32
    assert list(map(tuple, actual.tolist())) == sorted(expected)
