"""Pointcept's ball queries, on stacked clouds `[points, 3]`. Indices are int32 rows of those."""

from functools import partial
from typing import Any

from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.limits import (
    MAX_COUNT,
    MAX_GROUP,
    check_pairs,
    check_product,
    check_values,
)
from compat._ops._checks.points import stacked_counts
from compat._ops._checks.settings import whole_number
from compat._ops.points._stacks import (
    check_stack,
    check_stacks,
    draw_stacks,
    host_counts,
    search_stacks,
)
from compat.dispatch import Draw, Form, Op

# pointgroup_ops cuts its lists here.
LONGEST_LIST = 1000


def _lists_sample(sizes: list[int], most: int, draw: Draw) -> tuple[Any, ...]:
    xyz, _, counts, _ = draw_stacks(sizes, [0] * len(sizes), draw)
    return xyz, counts, 1.1, most


def _on_a_lattice(xyz: Tensor, counts: Tensor, radius: float, most: int) -> tuple[Any, ...]:
    """Move the points to whole coordinates, whose distances never come near the radius."""
    return (widen(xyz) / radius * 8).round(), counts, 8.5, most


_lists = Op[tuple[Tensor, Tensor]](
    "ball_lists",
    Form(
        "xyz[points Axes] point_counts[batch]",
        pairs="points points",
        positions="xyz",
        settle=_on_a_lattice,
    ),
)


@_lists.define(
    {
        "uneven": partial(_lists_sample, [40, 0, 1, 21], LONGEST_LIST),
        "crowded": partial(_lists_sample, [9, 50], 3),
        "empty": partial(_lists_sample, [0], LONGEST_LIST),
    }
)
def ball_lists(
    xyz: Tensor, point_counts: Tensor, radius: float, most: int
) -> tuple[Tensor, Tensor]:
    """List for each point the first `most` points of its sample that are nearer than `radius`.

    Args:
        xyz: `[points, 3]`.
        point_counts: How many of the points each sample has, `[batch]`, on any device.
        radius: The balls' radius. A point lies in its own ball.
        most: The length at which a list is cut.

    Returns:
        The lists, one after another, as `[entries]`, and each one's start and length, as
        `[points, 2]`. A list's rows rise.
    """
    check_stack("xyz", xyz, 3)
    if not radius >= 0:
        raise ValueError(f"radius must be 0 or more, not {radius}")
    most = whole_number("most", most, 1, MAX_GROUP)
    sizes = stacked_counts("point_counts", point_counts, len(xyz), "batch")
    largest = max(sizes, default=0)
    check_pairs("the search", len(xyz), largest)
    check_product("the lists", (len(xyz), min(most, largest)), "entries", MAX_COUNT)
    return _lists.dispatch(xyz.detach(), host_counts(sizes), float(radius), most)


def _shell_sample(min_radius: float, spread: bool, centres: int, draw: Draw) -> tuple[Any, ...]:
    stacks = draw_stacks([60, 0, 7, 21], [centres, centres // 3, 0, centres], draw)
    return *stacks, 5, min_radius, 1.4, spread


_shell = Op[Tensor](
    "shell_query",
    Form(
        "xyz[points Axes] centres[centres Axes] point_counts[batch] centre_counts[batch] "
        "-> [centres Count]",
        pairs="points centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_shell.define(
    {
        "spread": partial(_shell_sample, 0.0, True, 7),
        "hollow": partial(_shell_sample, 0.8, True, 6),
        "first": partial(_shell_sample, 0.5, False, 7),
        "empty": partial(_shell_sample, 0.0, True, 0),
    },
    variant=lambda spread: "spread" if spread else "first",
)
def shell_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    nsample: int,
    min_radius: float,
    max_radius: float,
    spread: bool,
) -> Tensor:
    """Choose points of each centre's sample for which `min_radius <= distance < max_radius`.

    A point whose squared distance is at most 1e-5 always counts.

    Args:
        xyz: `[points, 3]`.
        centres: `[centres, 3]`.
        point_counts: How many of the points each sample has, `[batch]`, on any device.
        centre_counts: The same for the centres.
        nsample: How many points to choose.
        min_radius: The shell's inner radius.
        max_radius: Its outer radius.
        spread: Whether to choose as pointops' `ball_query` does, and not simply the first. It
            puts the first 2,048 through a heapsort that skips the building of its heap, and takes
            points at even steps from that order.

    Returns:
        Rows of `xyz`, as `[centres, nsample]`. A short row is padded with -1.
    """
    check_stacks(3, xyz=xyz, centres=centres)
    if not 0 <= min_radius < max_radius:
        raise ValueError(
            f"min_radius must be 0 or more and below max_radius, not {min_radius} and {max_radius}"
        )
    count = whole_number("nsample", nsample, 1, MAX_GROUP)
    check_values("the groups", len(centres), count)
    settings = count, float(min_radius), float(max_radius), bool(spread)
    names = "point_counts", "centre_counts"
    return search_stacks(_shell, names, xyz, centres, point_counts, centre_counts, *settings)
