"""Furthest-point sampling in our C++ on the host: one wait, in place of 8 calls a point."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.compiling import outside_the_graph
from compat._base.custom_ops import library_op
from compat._base.devices import is_capturing
from compat._base.precision import widen
from compat.backends import Limit
from compat.backends._shared.compiled import native
from compat.backends._shared.points.furthest import new_choices, new_rows
from compat.backends.portable import _host, backend

# The device takes a step for all clouds at once, and a thread of the host for one at a time.
_CLOUDS_A_THREAD = 128


@outside_the_graph
def _most_clouds() -> int:
    return _CLOUDS_A_THREAD * torch.get_num_threads()


def _declines(xyz: Tensor, *_: object) -> Iterator[str]:
    if reason := _host.why_no_compiled_kernels():
        yield reason
    if xyz.is_cuda and (torch.compiler.is_compiling() or is_capturing(xyz.device)):
        yield "a CUDA graph, which torch.compile may record too, cannot hold work on the host"


_FEW_CLOUDS = Limit(
    f"at most {_CLOUDS_A_THREAD} clouds for each of the host's threads",
    lambda xyz: xyz.shape[0] <= _most_clouds(),
)


@backend.kernel(
    "furthest_point_sample",
    declines=_declines,
    limits=[_FEW_CLOUDS],
    note="needs the C++ kernels",
)
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    """Copy the clouds to the host, and choose their points there."""
    return _on_the_host(xyz, count)


@library_op("furthest_points_on_the_host", fake=new_choices)
def _on_the_host(clouds: Tensor, count: int) -> Tensor:
    chosen, _ = native().furthest_points(widen(clouds).contiguous().cpu(), None, None, count)
    return _host.upload(chosen, clouds.device)


@backend.kernel("stacked_furthest_point_sample", declines=_declines, note="needs the C++ kernels")
def stacked_furthest_point_sample(xyz: Tensor, point_counts: Tensor, pick_counts: Tensor) -> Tensor:
    """Copy the stack to the host, and choose its points there."""
    return _stack_on_the_host(xyz, point_counts, pick_counts, int(pick_counts.sum()))


@library_op("stacked_furthest_points_on_the_host", fake=new_rows)
def _stack_on_the_host(
    xyz: Tensor, point_counts: Tensor, pick_counts: Tensor, total: int
) -> Tensor:
    points = widen(xyz).contiguous().cpu()
    chosen, _ = native().furthest_points(points, point_counts, pick_counts, total)
    return _host.upload(chosen, xyz.device)
