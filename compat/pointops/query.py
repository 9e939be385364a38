"""Searches for each centre's neighbours among the points of its own sample."""

from torch import Tensor

from compat._ops.points.offsets import nearest_in_samples, shell_in_samples

__all__ = [
    "BallQuery",
    "KNNQuery",
    "RandomBallQuery",
    "ball_query",
    "knn_query",
    "random_ball_query",
]


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Find each centre's nearest points, nearest first. Of equals, the lower index comes first.

    Args:
        nsample: The number of neighbours.
        xyz: The points, `[points, 3]`.
        offset: Where each sample of the points ends, `[batch]`.
        new_xyz: The centres, `[centres, 3]`. Without them, or without `new_offset`, the points are
            the centres.
        new_offset: Where each sample of the centres ends, `[batch]`.

    Returns:
        int32 indices and their distances, both `[centres, nsample]`. The distances are not squared,
        and have no gradient. A missing neighbour is index -1, at a distance of 1e5.
    """
    return nearest_in_samples(nsample, xyz, offset, new_xyz, new_offset)


def ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Choose points for which `min_radius <= distance < max_radius`, or that touch the centre.

    A point touches if its squared distance is at most 1e-5. The points come in the original's
    order, which is only roughly by distance. Of more than `nsample`, it takes some at even steps.
    The other arguments and the results are those of `knn_query`.
    """
    stacks = xyz, offset, new_xyz, new_offset
    return shell_in_samples(nsample, max_radius, min_radius, *stacks, at_random=False)


def random_ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Choose among the same points as `ball_query`, taking the first in a random order.

    All the centres of a sample share one order, which `torch.randperm` draws on `offset`'s device.
    """
    stacks = xyz, offset, new_xyz, new_offset
    return shell_in_samples(nsample, max_radius, min_radius, *stacks, at_random=True)


class KNNQuery:
    """The autograd-style class whose `apply` is `knn_query`."""

    apply = staticmethod(knn_query)


class BallQuery:
    """The autograd-style class whose `apply` is `ball_query`."""

    apply = staticmethod(ball_query)


class RandomBallQuery:
    """The autograd-style class whose `apply` is `random_ball_query`."""

    apply = staticmethod(random_ball_query)
